use std::process::Command;

use crate::run::Folder;

const KUBECONFIG: &str = "
current-context: closed
contexts: [{name: closed, context: {cluster: closed, user: nobody, namespace: home}}]
clusters: [{name: closed, cluster: {server: 'http://127.0.0.1:0'}}]
users: [{name: nobody, user: {}}]
";

#[test]
fn with_no_cluster_to_ask_it_says_why_and_exits_with_2() {
    let folder = Folder::new().with("config", KUBECONFIG);
    folder.run("status a --kubeconfig config").says(2, "cannot get infras in namespace home: ");
    folder.run("status a --kubeconfig config --context other").says(2, "other");
    folder.run("status --kubeconfig absent").says(2, "absent");
    folder.run("leases clusters/a --kubeconfig config").says(2, "write: a -n clusters");
    folder.run("leases a?watch --kubeconfig config").says(2, "not a Kubernetes name");
}

#[test]
fn a_state_directory_that_cannot_be_read_is_not_shown_as_empty() {
    let folder = Folder::new().with("damaged/leases.journal", "junk");
    folder.run("leases --state-dir absent").says(2, "there is no absent/leases.journal");
    folder.run("leases --state-dir damaged").says(2, "it is not a lease journal");
}

#[test]
fn bash_completes_with_the_printed_script() {
    let script = Folder::new().run("completions bash").says(0, "").stdout.clone();
    let ask =
        r#"COMP_WORDS=(tombolo status --kubec); COMP_CWORD=2; _tombolo tombolo --kubec status; echo "$COMPREPLY""#;
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("script"), script + ask).unwrap();
    let output = Command::new("bash").arg("script").current_dir(&folder).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--kubeconfig\n");
}
