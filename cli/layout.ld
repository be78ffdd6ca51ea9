/* Sets apart the code that a data plane seldom or never runs, and that which it runs only in a pod. The kernel maps
   64 KiB around each page that is touched, so code that is mixed in with the rest becomes resident along with it.

   A function's section has its symbol's name, in the v0 form that `.cargo/config.toml` asks for: its path and type
   arguments, each word led by its length. The name of a generic function ends with a crate that used it, which says
   nothing of who else does; `[A-Z0-9]` after a crate's name leaves that case out.

   The first pattern that matches decides. One that is wrong or stale costs only memory, which
   `cargo xtask bench size` shows. */
SECTIONS {
  /* Equal functions are merged under the name of any one of them, so that of a small generic one may mislead. */
  .text.always : {
    *(.text.*7raw_vec* .text.*3vec*3Vec*5Clone5clone* .text.*5Mutex*4lock* .text.*begin_short_backtrace*)
    *(.text.*btree*10dying_next* .text.*btree*10insert_fit* .text.*btree*13new_uninit_in* .text.*12ignore_value*)
    *(.text.*CryptoProvider* .text.*default_provider* .text.*tracing_core[A-Z0-9]* .text.*tracing_subscriber[A-Z0-9]*)
    *(.text.*clap_builder6derive* .text.*clap_builder7builder*)
  }
  .text.seldom : {
    *(.text.*backtrace_rs* .text.*5gimli[A-Z0-9]* .text.*addr2line[A-Z0-9]* .text.*miniz_oxide[A-Z0-9]*)
    *(.text.*annotate_snippets[A-Z0-9]* .text.*help_template* .text.*clap_complete[A-Z0-9]* .text.*3fmt5Debug3fmt*)
    *(.text.*4sort6stable*)
  }
  .text.other_commands : {
    *(.text.*tombolo_controller[A-Z0-9]* .text.*tombolo_webhook[A-Z0-9]* .text.*tombolo_certs[A-Z0-9]*)
    *(.text.*tombolo_cluster[A-Z0-9]* .text.*tombolo_diagnosis[A-Z0-9]* .text.*tombolo_migrate[A-Z0-9]*)
    *(.text.*tombolo_reconcile[A-Z0-9]* .text.*tombolo_network_addons[A-Z0-9]* .text.*tombolo_placement[A-Z0-9]*)
    *(.text.*tombolo_sip[A-Z0-9]* .text.*tombolo_sip_jump[A-Z0-9]* .text.*tombolo_balancer[A-Z0-9]*)
    *(.text.*10controller* .text.*6render* .text.*client_tls* .text.*tombolo_api6hosted*)
    *(.text.*7tombolo8balancer* .text.*7tombolo7webhook* .text.*7tombolo7migrate* .text.*7tombolo8validate*)
    *(.text.*7tombolo6plugin* .text.*7tombolo6inputs* .text.*7tombolo6status* .text.*7tombolo6leases*)
    *(.text.*json_patch[A-Z0-9]* .text.*rcgen[A-Z0-9]* .text.*x509_parser[A-Z0-9]* .text.*asn1_rs[A-Z0-9]*)
    *(.text.*der_parser[A-Z0-9]* .text.*yasna[A-Z0-9]* .text.*rustls6server* .text.*serde_saphyr3ser[A-Z0-9]*)
    *(.text.*7similar[A-Z0-9]* .text.*5regex[A-Z0-9]* .text.*regex_syntax[A-Z0-9]* .text.*regex_automata[A-Z0-9]*)
    *(.text.*aho_corasick[A-Z0-9]* .text.*jsonpath_rust[A-Z0-9]* .text.*4pest[A-Z0-9]*)
    *(.text.*k8s_openapi5v1_??3api4apps* .text.*k8s_openapi5v1_??3api21admissionregistration*)
  }
  .text.pod : {
    *(.text.*k8s_openapi5v1_??3api[0-9]* .text.*kube_client[A-Z0-9]* .text.*kube_runtime[A-Z0-9]* .text.*jiff[A-Z0-9]*)
    *(.text.*rustls[A-Z0-9]* .text.*webpki[A-Z0-9]* .text.*ring_core* .text.*4ring[A-Z0-9]*)
    *(.text.*hyper[A-Z0-9]* .text.*hyper_util[A-Z0-9]* .text.*tower[A-Z0-9]* .text.*tower_http[A-Z0-9]*)
    *(.text.*axum[A-Z0-9]* .text.*4http[A-Z0-9]* .text.*prometheus_client8encoding*)
    *(.text.*serde_json2de[A-Z0-9]* .text.*serde_json3ser[A-Z0-9]*)
    *(.text.*tombolo_dataplane7cluster* .text.*6ledger* .text.*8election*)
  }
} INSERT AFTER .text;
