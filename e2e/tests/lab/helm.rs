//! The chart, on a real kubelet, by the install guide's own commands.

use crate::{harness::*, manual::blocks};

const IMAGE: &str = "localhost/decentsched/operator";
const OPERATOR: &str = "-n decentsched -l app.kubernetes.io/component=operator";

/// Runs the guide's blocks at site a: all but the upgrade, or only that.
pub fn follow_guide(lab: &Lab, chart: &Path, upgrade: bool) -> String {
    let (page, dir) = (read(repo(), "docs/install.md"), lab.dir.display());
    let steps: String = blocks(&page, "sh")
        .into_iter()
        .filter(|block| block.contains("helm upgrade") == upgrade)
        .collect();
    let given = format!(
        "cd {dir}/a/pods; CHART={} IMAGE={IMAGE} B_ADDRESS=10.77.0.2:7443 B_KUBECONFIG=b.kubeconfig",
        chart.display()
    );
    lab.shell("a", &format!("{given}\n{steps}"))
}

pub fn install(lab: &Lab, chart: &Path) {
    lab.ctl(&format!("build-image {IMAGE}:0.1.0"));
    // Both administrators' commands run at a, so it needs a way to the apiserver of b.
    lab.shell("b", "iptables -t nat -A PREROUTING -p tcp --dport 6443 -j DNAT --to 127.0.0.1; echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet");
    let far = read(&lab.dir, "b/admin.kubeconfig").replace(
        "\"https://127.0.0.1:6443\"",
        "\"https://10.77.0.2:6443\", tls-server-name: 127.0.0.1",
    );
    fs::write(lab.dir.join("a/pods/b.kubeconfig"), far).unwrap();
    let printed = follow_guide(lab, chart, false);
    blocks(&read(repo(), "docs/install.md"), "text")
        .concat()
        .lines()
        .for_each(|line| assert_says(&printed, line));
}

fn pods(lab: &Lab) -> Vec<String> {
    lab.kubectl("a", &format!("get pods {OPERATOR} -o name")).lines().map(String::from).collect()
}

#[test]
fn a_site_that_helm_installs_runs_jobs_both_ways_and_outlives_upgrades() {
    let (lab, chart) = (own_lab("--sites 2 --nodes 2 --pods a"), repo().join("charts/decentsched"));
    let doctor = || lab.try_shell("a", "decent doctor || true").unwrap();
    assert_says(&doctor(), "FAULT the CRDs are not installed Cure: `helm install`");
    install(&lab, &chart);
    lab.apply("b", &job("back", json!({"script": "id -un", "placement": on(&["hawk"])})));
    lab.await_phase("b", "back", Phase::Succeeded);
    assert_eq!(lab.decent("b", "logs back").unwrap(), "scientist\n");

    let go = lab.dir.join("a/scratch/go");
    let script = format!(
        "echo 1 >n; decent-ckpt commit; until [[ -e {} ]]; do sleep 0.1; done; echo done",
        go.display()
    );
    submit(&lab, "long", json!({"script": script, "checkpoint": {}, "placement": on(&["hawk"])}));
    lab.await_status("a", "long", |status| status.checkpoint.is_some());
    let older = r#"[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/drain"}]"#;
    lab.try_kubectl(
        "a",
        &["patch", "crd/subsystems.decentsched.io", "--type=json", "-p", older],
        "",
    )
    .unwrap();
    assert_says(&doctor(), "lack subsystems.spec.drain");
    follow_guide(&lab, &chart, true);
    assert!(!doctor().contains("FAULT"), "{}", doctor());
    lab.kubectl("a", &format!("delete pods {OPERATOR}"));

    // With a standby, every connection finds the leader, whichever pod it comes to.
    let helm =
        |words: &str| lab.shell("a", &format!("helm {words} --namespace decentsched --wait"));
    let values = "--set replicas=2,store.existingClaim=decentsched-store";
    helm(&format!("upgrade decentsched {} --reuse-values {values}", chart.display()));
    (0..8).for_each(|_| assert_eq!(lab.decent("a", "logs there").unwrap(), "It ran on b\n"));
    let scrape = |pod: &String| {
        lab.kubectl(
            "a",
            &format!(
                "get --raw /api/v1/namespaces/decentsched/pods/{}:9090/proxy/metrics",
                &pod[4..]
            ),
        )
    };
    let leader =
        pods(&lab).into_iter().find(|pod| scrape(pod).contains("decentsched_leader 1")).unwrap();
    assert_says(&scrape(&leader), r#"decentsched_jobs{phase="Running"} 1"#);
    let log = lab.kubectl("a", &format!("logs -n decentsched {leader}"));
    assert!(log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|it| it["level"].is_string())), "{log}");
    lab.kubectl("a", &format!("delete -n decentsched {leader}"));

    // Installing the agent again, now through a tunnel, disturbs no job either.
    lab.shell("a", "setsid -f decent-operator install-agent hawk --subsystem hawk --address 10.77.0.1:7443 --tunnel -- --poll 1s &>~/../tunnel.log </dev/null");
    until("the tunnel", || read(lab.dir.join("a"), "tunnel.log").contains("The tunnel is open"));
    assert_says(&read(lab.dir.join("a/home/.decentsched"), "identity.json"), "127.0.0.1:");
    fs::write(go, "").unwrap();
    assert_eq!(endings(&lab.await_phase("a", "long", Phase::Succeeded)), [Ending::Succeeded]);

    let kept = || lab.kubectl("a", "get djobs,checkpoints -o name");
    let before = kept();
    helm("uninstall decentsched");
    assert!(before.contains("checkpoint") && kept() == before);
    assert_says(&doctor(), "FAULT cannot reach the operator");
    helm(&format!("install decentsched {} --set site=a,image.repository={IMAGE}", chart.display()));
    until("the log to be served again", || {
        lab.decent("a", "logs long").is_ok_and(|log| log == "done\n")
    });
}
