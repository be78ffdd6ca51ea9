/* Sets apart the code that a data plane seldom or never runs, and that which it runs only in a pod. The kernel maps
   64 KiB around each page that is touched, so code that is mixed in with the rest becomes resident along with it.

   A function's section is named after its path and types, and the first pattern that matches decides. One that is wrong
   or stale costs only memory, which `cargo xtask bench size` shows. */
SECTIONS {
  .text.always : {
    *(.text.*raw_vec* .text.*CryptoProvider* .text.*default_provider* .text.*tracing_core* .text.*tracing_subscriber*)
  }
  .text.other_commands : {
    *(.text.*controller* .text.*tombolo_webhook* .text.*tombolo_certs* .text.*tombolo_cluster* .text.*render*)
    *(.text.*tombolo_diagnosis* .text.*tombolo_migrate* .text.*tombolo_reconcile* .text.*tombolo_network_addons*)
    *(.text.*tombolo_sip* .text.*tombolo_balancer* .text.*7tombolo*balancer* .text.*client_tls*)
    *(.text.*tombolo_placement*)
    *(.text.*7tombolo*webhook* .text.*7tombolo*migrate* .text.*7tombolo*validate* .text.*7tombolo*plugin*)
    *(.text.*7tombolo*inputs* .text.*7tombolo*status* .text.*7tombolo*leases* .text.*tombolo_api*hosted*)
    *(.text.*json_patch* .text.*rcgen* .text.*x509_parser* .text.*asn1_rs* .text.*der_parser* .text.*yasna*)
    *(.text.*rustls..server* .text.*rustls6server* .text.*serde_saphyr..ser* .text.*serde_saphyr3ser*)
    *(.text.*clap_complete* .text.*similar* .text.*regex* .text.*aho_corasick* .text.*jsonpath_rust* .text.*pest*)
  }
  .text.seldom : {
    *(.text.*backtrace_rs* .text.*gimli* .text.*addr2line* .text.*miniz_oxide* .text.*4sort6stable*)
    *(.text.*annotate_snippets* .text.*help_template* .text.*core..fmt..Debug*)
  }
  .text.pod : {
    *(.text.*k8s_openapi..v1_*..api..* .text.*k8s_openapi*3api[0-9]* .text.*kube_client* .text.*kube_runtime*)
    *(.text.*rustls* .text.*webpki* .text.*ring_core* .text.*4ring* .text.*jiff* .text.*futures_util*)
    *(.text.*hyper* .text.*tower* .text.*axum* .text.*4http* .text.*http..* .text.*prometheus_client*encoding*)
    *(.text.*serde_json..de..* .text.*serde_json2de* .text.*serde_json..ser..*)
    *(.text.*tombolo_dataplane*cluster* .text.*ledger* .text.*election*)
  }
} INSERT AFTER .text;
