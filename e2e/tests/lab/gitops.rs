//! What platform teams rely on: the chart's text, roles, declarations, health, and metrics.

use crate::harness::*;
use std::process::Command;

fn tool(folder: &str, name: &str, words: &[&str], input: &str) -> Result<String, String> {
    output(
        Command::new(repo().join(format!(".tools/{folder}/bin/{name}")))
            .current_dir(repo())
            .args(words),
        input,
    )
}

fn render(values: Value) -> Result<String, String> {
    tool(
        "kubernetes",
        "helm",
        &["template", "charts/decentsched", "-n", "decentsched", "-f", "-"],
        &values.to_string(),
    )
}

#[test]
fn manifests_render_the_same_each_time_and_the_apiserver_takes_them() {
    let lab = own_lab("--sites 1 --backend local");
    let ca = read(&lab.dir, "a/ca.pem");
    let mut values = json!({
        "site": "x", "replicas": 2, "store": {"accessMode": "ReadWriteMany", "s3": {"url": "s3://b/p", "secret": "s3"}, "quota": "2Ti"},
        "subsystems": {"hawk": {"profile": {"partition": "a: b"}}}, "peers": {"y": {"ca": ca, "subsystems": ["owl", "wren"]}},
        "expose": {"type": "ClusterIP", "ingressClass": "nginx"}, "rbac": {"clusterReaders": ["chemists"]},
        "networkPolicy": {"metrics": [{"namespaceSelector": {}}]}, "monitoring": {"dashboard": true},
    });
    let try_out = |text: &str| {
        lab.try_kubectl(
            "a",
            &["apply", "--dry-run=server", "--server-side", "--force-conflicts", "-f", "-"],
            text,
        )
        .unwrap()
    };
    assert_says(&try_out(&render(values.clone()).unwrap()), "subsystem.decentsched.io/wren");
    values["monitoring"] = json!({"rules": true, "podMonitor": true});
    (values["authority"], values["expose"]) =
        (json!({"issuerRef": {"name": "ours"}}), json!({"tlsRoute": [{"name": "edge"}]}));
    let text = render(values.clone()).unwrap();
    assert_eq!(render(values).unwrap(), text);
    [
        "kind: Certificate",
        "--authority=decentsched-authority",
        "\"x.operator.decentsched\"",
        "alert: DecentSchedNoLeader",
    ]
    .iter()
    .for_each(|it| assert_says(&text, it));
    for (bad, words) in [
        (json!({}), "site"),
        (json!({"site": "x", "replicas": 2}), "share one store"),
        (json!({"site": "x", "stor": {}}), "stor"),
    ] {
        assert_says(&render(bad).unwrap_err(), words);
    }
    for site in ["a", "b", "c"] {
        let text = tool(
            "kubernetes",
            "kubectl",
            &["kustomize", &format!("examples/gitops/sites/{site}")],
            "",
        )
        .unwrap();
        assert_eq!(
            (try_out(&text).matches("subsystem.").count(), text.matches("peer:").count()),
            (3, 2)
        );
    }

    lab.kubectl("a", "create rolebinding viewer --clusterrole=view --user=viewer");
    lab.kubectl("a", "create rolebinding editor --clusterrole=edit --user=editor");
    let may = |words: &str| lab.try_shell("a", &format!("kubectl auth can-i {words}")).is_ok();
    until("the roles to be gathered", || {
        may("list djobs --as viewer") && may("create djobs --as editor")
    });
    assert!(
        !may("create djobs --as viewer")
            && !may("update djobs --subresource status --as editor")
            && !may("create subsystems --as editor")
    );
    assert_says(
        &lab.shell("a", "decent doctor --as viewer || true"),
        "FAULT you may not create Jobs",
    );
}

#[test]
fn an_agent_and_an_authority_can_be_declared_with_no_secret_in_sight() {
    let lab = own_lab("--sites 1 --backend local");
    // As cert-manager writes it: signed by another, with the chain.
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    lab.shell("a", &format!("cd; {make} -subj /CN=root -keyout root.key -out root.pem; {make} -subj /CN=site -CA root.pem -CAkey root.key -keyout tls.key -out own.pem
        cat own.pem root.pem >tls.crt; kubectl create secret tls issued -n decentsched --key tls.key --cert tls.crt"));
    lab.ctl("kill-agent a");
    lab.shell("a", "decent-operator revoke a");
    restart_operator(&lab, "a", "--authority=issued");
    assert_eq!(
        lab.shell("a", "decent-operator identity --site a"),
        read(&lab.dir, "a/home/own.pem")
    );
    lab.ctl("kill-agent a");
    let lines =
        lab.shell("a", "decent-agent declare a --site a --address 127.0.0.1:7443 <~/own.pem");
    lab.ctl("start a");
    submit(&lab, "declared", json!({"script": "true"}));
    until("doctor to miss the agent", || {
        lab.shell("a", "decent doctor || true").contains("Cure: start `decent-agent run`")
    });
    lab.try_kubectl(
        "a",
        &[
            "patch",
            "subsystem/a",
            "--type=merge",
            "-p",
            &format!("spec:\n  {}", lines.replace('\n', "\n  ")),
        ],
        "",
    )
    .unwrap();
    lab.await_phase("a", "declared", Phase::Succeeded);
    until("an Event", || {
        lab.kubectl("a", "get events --field-selector reason=Ready").contains("subsystem/a")
    });
    lab.patch("a", "subsystem/a", json!({"agents": null})).unwrap();
    until("it to be shut out", || lab.decent("a", "clusters").unwrap().contains("NoFigures"));
}

fn to_lua(value: &Value) -> String {
    match value {
        Value::Object(all) => format!(
            "{{{}}}",
            all.iter().map(|(key, it)| format!("[{key:?}]={},", to_lua(it))).collect::<String>()
        ),
        Value::Array(all) => {
            format!("{{{}}}", all.iter().map(|it| to_lua(it) + ",").collect::<String>())
        }
        other => other.to_string(),
    }
}

/// What Argo CD's script says of an object such as `job/water`.
fn health(lab: &Lab, object: &str) -> String {
    let (kind, name) = object.split_once('/').unwrap();
    let found: Value = serde_json::from_str(
        &lab.kubectl("a", &format!("get {kind}.decentsched.io/{name} -o json")),
    )
    .unwrap();
    let script = read(repo(), &format!("examples/gitops/argocd/{kind}.lua"));
    output(
        Command::new("lua5.1").arg("-"),
        &format!("obj = {}\nio.write((function() {script} end)().status)", to_lua(&found)),
    )
    .unwrap()
}

#[test]
fn health_is_read_rightly_and_reverting_a_change_reruns_nothing() {
    let lab = own_lab("--sites 1 --backend local");
    restart_operator(&lab, "a", "--health-listen=127.0.0.1:9090");
    let (chart, runs) = (lab.dir.join("a/chart"), lab.dir.join("a/runs"));
    let manifest = job("once", json!({"script": format!("sleep 1; echo >>{}", runs.display())}));
    fs::create_dir_all(chart.join("templates")).unwrap();
    fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: jobs, version: 1.0.0}").unwrap();
    // Helm 4 waits by kstatus.
    let waits = |manifest: &Value, patience: &str| {
        fs::write(chart.join("templates/job.yaml"), manifest.to_string()).unwrap();
        lab.try_shell(
            "a",
            &format!(
                "helm install {} {} --wait --timeout {patience}",
                manifest["metadata"]["name"],
                chart.display()
            ),
        )
    };
    waits(&manifest, "90s").unwrap();
    assert_eq!((read(&lab.dir, "a/runs").len(), &*health(&lab, "job/once")), (1, "Healthy"));

    let revert = |manifest: &Value| {
        lab.try_kubectl("a", &["replace", "-f", "-"], &manifest.to_string()).unwrap()
    };
    lab.decent("a", "rerun once").unwrap();
    lab.await_phase("a", "once", Phase::Succeeded);
    revert(&manifest);
    lab.patch("a", "djob/once", json!({"rerun": 1})).unwrap();
    revert(&manifest);
    assert_eq!(lab.await_phase("a", "once", Phase::Succeeded).placements, 2);

    let endless = job(
        "endless",
        json!({"script": "echo 1 >n; decent-ckpt commit; sleep 1h", "checkpoint": {"crashSafe": true}}),
    );
    assert_says(&waits(&endless, "3s").unwrap_err(), "InProgress");
    lab.await_phase("a", "endless", Phase::Running);
    assert_eq!(health(&lab, "job/endless"), "Progressing");
    assert_says(&lab.decent("a", "checkpoint endless --wait").unwrap(), "is ready");
    lab.decent("a", "suspend endless").unwrap();
    lab.await_phase("a", "endless", Phase::Suspended);
    assert_eq!(health(&lab, "job/endless"), "Suspended");
    lab.decent("a", "cancel endless").unwrap();
    lab.await_phase("a", "endless", Phase::Failed);
    revert(&endless);
    assert_eq!(
        (lab.await_phase("a", "endless", Phase::Failed).placements, &*health(&lab, "job/endless")),
        (1, "Degraded")
    );
    assert_says(
        &waits(&job("homeless", json!({"script": "true", "software": ["none"]})), "4s")
            .unwrap_err(),
        "status: Failed",
    );
    assert_eq!(health(&lab, "subsystem/a"), "Healthy");
    lab.decent("a", "cordon a").unwrap();
    until("it to be closed", || health(&lab, "subsystem/a") == "Suspended");

    let metrics = lab.shell("a", "curl -sSf 127.0.0.1:9090/metrics");
    for line in [
        r#"decentsched_jobs_finished_total{phase="Succeeded"} 2"#,
        r#"decentsched_jobs_stalled{reason="#,
        r#"ending="Vacated"} 1"#,
    ] {
        assert_says(&metrics, line);
    }
    // Every metric that a rule or a panel names is one that the operator has.
    let [rules, dashboard] = ["alerts.yaml", "dashboard.json"]
        .map(|name| read(repo(), &format!("charts/decentsched/monitoring/{name}")));
    let both = rules + &dashboard;
    let named = both
        .split(|c: char| !c.is_ascii_lowercase() && c != '_')
        .filter(|word| word.starts_with("decentsched_"));
    named.for_each(|name| {
        assert!(
            metrics.lines().any(|line| line.split(['{', ' ']).next() == Some(name)),
            "{name} is not in {metrics}"
        )
    });
    tool("servers/usr", "promtool", &["test", "rules", "e2e/decks/alerts-test.yaml"], "").unwrap();
    let panels = serde_json::from_str::<Value>(&dashboard).unwrap()["panels"].take();
    let queries: Vec<_> = panels
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!({"record": format!("p{}", it["id"]), "expr": it["targets"][0]["expr"]}))
        .collect();
    fs::write(&runs, json!({"groups": [{"name": "panels", "rules": queries}]}).to_string())
        .unwrap();
    let checked = tool(
        "servers/usr",
        "promtool",
        &["check", "rules", runs.to_str().unwrap(), "charts/decentsched/monitoring/alerts.yaml"],
        "",
    );
    assert_eq!(checked.unwrap().matches("SUCCESS").count(), 2);
}
