//! What is refused, and to whom. The tests speak to a lab's operators with that lab's own keys.

use crate::harness::*;
use decent_link::{
    Failure as Refusal, Link, handler,
    identity::{Authority, Credentials, new_key_pem},
    tls,
};
use decent_model::{Digest, PlacementId, Span};
use decent_protocol::{hosted::Hosted, lease::Grant, wire::*};
use k8s_openapi::api::core::v1::Secret;
use std::os::fd::AsFd;

fn authority(lab: &Lab, site: &str) -> Authority {
    let secret = RUNTIME
        .block_on(
            kube::Api::<Secret>::namespaced(lab.client(site), "decentsched")
                .get("decentsched-site"),
        )
        .unwrap();
    let text = |key: &str| String::from_utf8(secret.data.as_ref().unwrap()[key].0.clone()).unwrap();
    Authority::load(site.parse().unwrap(), &text("ca.key"), &text("ca.crt")).unwrap()
}

/// Runs `talk` on a connection to a site's operator, made inside that site's network.
fn call<T: Send>(
    lab: &Lab,
    site: &str,
    credentials: Credentials,
    talk: impl AsyncFnOnce(Link) -> T + Send,
) -> T {
    let (trust, network) = (
        authority(lab, site).trust,
        fs::File::open(format!("/proc/{}/ns/net", lab.pid(site, "site"))).unwrap(),
    );
    let inside = || {
        rustix::thread::move_into_link_name_space(network.as_fd(), None).unwrap();
        let deaf = handler(|_, _| async { Err(Refusal::unavailable("not now")) });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            talk(tls::dial("127.0.0.1:7443", &trust, credentials, deaf).await.unwrap()).await
        })
    };
    std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
}

fn ask(
    lab: &Lab,
    site: &str,
    credentials: Credentials,
    request: Request,
) -> Result<Value, Refusal> {
    call(lab, site, credentials, async |link| link.ask(&request).await)
}

fn agent_credentials(lab: &Lab, site: &str) -> Credentials {
    let papers: Value =
        serde_json::from_str(&read(lab.dir.join(site), "home/.decentsched/identity.json")).unwrap();
    Credentials::from_pem(papers["key"].as_str().unwrap(), papers["certificate"].as_str().unwrap())
        .unwrap()
}

fn journal(lab: &Lab, site: &str) -> decent_protocol::hosted::Entry {
    let dir = lab.dir.join(site).join("home/.decentsched/journal");
    serde_json::from_str(&read(&dir, files(&dir).last().unwrap())).unwrap()
}

#[test]
fn no_site_or_agent_can_speak_for_anothers_job() {
    let (lab, ledger) = (own_lab("--backend local"), Ledger::new());
    start_on(&lab, "victim", ledger.counter("victim", 1, 0), "b", &[]);
    let inputs = lab
        .await_status("a", "victim", |status| status.checkpoint.is_some())
        .checkpoint
        .unwrap()
        .snapshot
        .manifest;
    let entry = journal(&lab, "b");
    let (offer, ticket) = (entry.offer.clone(), entry.ticket.clone().unwrap());
    let (id, host, a) = (offer.id.clone(), offer.placement.host.clone(), offer.id.origin.clone());
    let lie = Report {
        outcome: Some(Outcome::Finished(Finish::cancelled())),
        ..Hosted::recovered(entry, Default::default()).report(Default::default())
    };
    let to_origin =
        |from, message| Request::ToOrigin { origin: a.clone(), from: Some(from), message };
    let to_agent = |origin: &str, message| Request::ToAgent {
        origin: origin.parse().unwrap(),
        host: host.clone(),
        message,
    };
    let own_host = decent_model::Host { site: "c".parse().unwrap(), ..host.clone() };
    let as_c = || authority(&lab, "c").operator_credentials().unwrap();

    let refusals = [
        (
            "a",
            to_origin(host.clone(), ToOrigin::Sync(vec![lie.clone()])),
            "may speak only for its own",
        ),
        (
            "a",
            to_origin(own_host.clone(), ToOrigin::Data(id.clone(), Data::GetManifest(inputs))),
            "does not hold that placement",
        ),
        ("b", to_agent("a", ToAgent::Offer(offer.clone().into())), "may speak only for its own"),
        // A peer cannot pass a job on.
        ("b", to_agent("c", ToAgent::Offer(offer.clone().into())), "may speak only for its own"),
        ("b", to_agent("c", ToAgent::Evict(id.clone())), "may speak only for its own"),
        (
            "b",
            Request::Promise(Terms::of(id.clone(), &offer.placement).unwrap()),
            "may speak only for its own",
        ),
    ];
    for (site, request, words) in refusals {
        assert_says(&ask(&lab, site, as_c(), request).unwrap_err().to_string(), words);
    }
    // A report from anyone else, even this site's own agent claiming to be the host, changes nothing.
    for (credentials, from) in [(as_c(), own_host), (agent_credentials(&lab, "a"), host.clone())] {
        let verdicts: Vec<Verdict> = serde_json::from_value(
            ask(&lab, "a", credentials, to_origin(from, ToOrigin::Sync(vec![lie.clone()])))
                .unwrap(),
        )
        .unwrap();
        assert_eq!((verdicts[0].order, verdicts[0].grant), (Order::Forget, None));
    }

    let attest = |credentials, ticket| {
        serde_json::from_value::<[Option<Grant>; 1]>(
            ask(&lab, "c", credentials, Request::Attest(vec![ticket])).unwrap(),
        )
        .unwrap()[0]
    };
    let forged = authority(&lab, "b").sign(&Ticket {
        terms: Terms { lease: Span::secs(9_999), ..ticket.read().unwrap().terms },
        ..ticket.read().unwrap()
    });
    assert_eq!(attest(agent_credentials(&lab, "b"), ticket.clone()), Some(Grant::For(LEASE)));
    assert_eq!(attest(agent_credentials(&lab, "a"), ticket), None);
    assert_eq!(attest(agent_credentials(&lab, "b"), forged.unwrap()), None);

    // An origin that ignores what it was told, and offers a job from a namespace that is not listed.
    let id = PlacementId { uid: "other".parse().unwrap(), ..id };
    let as_a = || authority(&lab, "a").operator_credentials().unwrap();
    let unlisted =
        Offer { id: id.clone(), namespace: "kube-system".parse().unwrap(), ..offer.clone() };
    let mut escaping = Offer { id, ..offer };
    escaping.spec.checkpoint.as_mut().unwrap().stop_file = Some("../../identity.json".into());
    for (offer, words) in [
        (unlisted, "tenants do not include the namespace kube-system"),
        (escaping, "leaves the work directory"),
    ] {
        assert_says(
            &ask(&lab, "b", as_a(), to_agent("a", ToAgent::Offer(offer.into())))
                .unwrap_err()
                .to_string(),
            words,
        );
    }

    ledger.finish("victim");
    assert_eq!(endings(&lab.await_phase("a", "victim", Phase::Succeeded)), [Ending::Succeeded]);
}

#[test]
fn a_peer_that_sends_nonsense_harms_no_other_job() {
    let lab = own_lab("--sites 2 --backend local");
    lab.ctl("kill-operator b");
    let most = u32::MAX;
    let room = json!({"cpus": most, "memory": u64::MAX, "gpus": most});
    let group = json!({"count": most, "whole": room, "free": room, "up": true, "until": u64::MAX});
    let reservation = json!({"at": u64::MAX, "each": room, "spare": most});
    let load = json!({
        "nodes": [group, group], "reservation": reservation, "limits": {}, "speed": 0,
        "queued_jobs": most, "queued_work": u64::MAX, "running_jobs": most, "usual_jobs": most,
    });
    let host = json!({"site": "b", "subsystem": "b", "agent": "x", "key": Digest::of(b"")});
    let cluster = json!({"name": "b", "load": {"Ok": load}, "software": [], "seats": [{"namespaces": ["*"], "host": host}]});
    let advert = Request::Advertise(
        serde_json::from_value(json!({"era": u64::MAX, "clusters": [cluster]})).unwrap(),
    );
    let (credentials, (sent, heard)) =
        (authority(&lab, "b").operator_credentials().unwrap(), std::sync::mpsc::channel());
    let (done, finished) = tokio::sync::oneshot::channel::<()>();
    let lab: &Lab = &lab;
    std::thread::scope(|scope| {
        scope.spawn(|| {
            call(lab, "a", credentials, async move |link| {
                sent.send(link.ask::<()>(&advert).await).unwrap();
                let _ = finished.await;
            })
        });
        let _done = done;
        heard.recv().unwrap().unwrap();
        for (name, shape) in [
            ("any", json!({"nodes": 1, "walltime": "1h"})),
            ("packed", json!({"tasks": 9, "walltime": "1h"})),
        ] {
            submit(lab, name, json!({"script": "true", "shapes": [shape]}));
            assert_eq!(clusters(&lab.await_phase("a", name, Phase::Succeeded)), ["a"]);
        }
    });
}

#[test]
fn tokens_are_used_once_and_certificates_renew_themselves_until_they_are_revoked() {
    let lab = own_lab("--sites 1 --backend local");
    restart_operator(&lab, "a", "--certificate-life=20s");
    let enrol = |dir: &str, token: &str| {
        lab.try_shell("a", &format!("decent-agent enrol --dir ~/{dir} <<<{token}"))
    };
    let invite = |options: &str| {
        lab.shell("a", &format!("decent-operator invite a --address 127.0.0.1:7443 {options}"))
    };
    let (token, brief) = (invite("--agent second"), invite("--agent third --valid-for 1s"));
    enrol("second", &token).unwrap();
    enrol("second", &token).expect("the same key may repeat itself");
    assert_says(&enrol("thief", &token).unwrap_err(), "the token has already been used");

    until("a short-lived certificate", || {
        agent_credentials(&lab, "a").certificate.time_left().unwrap() < Duration::from_secs(21)
    });
    let old = agent_credentials(&lab, "a");
    until("it to expire", || {
        !authority(&lab, "a")
            .trust
            .vouches_for(&old.certificate, decent_link::identity::Role::Agent)
    });
    let refused = |credentials| {
        assert_says(
            &ask(&lab, "a", credentials, Request::Certify).unwrap_err().to_string(),
            "does not accept this certificate",
        )
    };
    refused(old);
    refused(Credentials::self_signed(&new_key_pem().unwrap()).unwrap());
    assert_says(&enrol("late", &brief).unwrap_err(), "the token has expired");
    lab.ctl("kill-agent a");
    lab.ctl("start a");
    submit(&lab, "renewed", json!({"script": "true"}));
    lab.await_phase("a", "renewed", Phase::Succeeded);

    lab.shell("a", "decent-operator revoke a");
    lab.kubectl("a", "wait --timeout=60s --for=condition=Ready=False subsystem/a");
    until("the agent to be told why", || {
        read(lab.dir.join("a"), "agent.log").contains("it is revoked or has expired")
    });
}

#[test]
fn only_listed_namespaces_run_jobs_and_only_rbac_opens_their_logs() {
    let lab = own_lab("--sites 2 --backend local");
    lab.kubectl("a", "create namespace other");
    let mut outsider = job("outsider", json!({"script": "true"}));
    outsider["metadata"]["namespace"] = "other".into();
    lab.apply("a", &outsider);
    lab.kubectl("a", "wait -n other --timeout=60s --for=condition=Stalled djob/outsider");
    let described = lab.kubectl("a", "describe -n other djob/outsider");
    ["a", "b"].iter().for_each(|site| {
        assert_says(
            &described,
            &format!("{site}: its tenants do not include the namespace other of site a"),
        )
    });

    submit(&lab, "private", json!({"script": "echo results"}));
    lab.await_phase("a", "private", Phase::Succeeded);
    lab.kubectl("a", "create serviceaccount reader");
    lab.kubectl("a", "create rolebinding elsewhere -n other --clusterrole=decentsched-results --serviceaccount=default:reader");
    let admin = fs::read_to_string(lab.kubeconfig("a")).unwrap();
    let token = admin.split('"').nth_back(1).unwrap();
    let config = lab.dir.join("reader.kubeconfig");
    fs::write(&config, admin.replace(token, lab.kubectl("a", "create token reader").trim()))
        .unwrap();
    let as_reader =
        |words: &str| lab.decent("a", &format!("--kubeconfig {} {words}", config.display()));
    assert_says(&as_reader("logs private").unwrap_err(), "cannot get resource \"secrets\"");
    as_reader("logs -n other outsider").unwrap();

    // Neither no token, nor another namespace's, opens anything.
    let other = RUNTIME
        .block_on(
            kube::Api::<Secret>::namespaced(lab.client("a"), "other").get("decentsched-results"),
        )
        .unwrap()
        .data
        .unwrap()["token"]
        .0
        .clone();
    let uid = lab.kubectl("a", "get djob private -o jsonpath={.metadata.uid}");
    let log = |namespace: &str| format!("{namespace}/uids/{uid}/logs/1/1/0");
    for (path, token, code) in [
        (log("default"), &b""[..], 401),
        (log("default"), &other, 401),
        (log("other"), &other, 404),
        ("other/uids/..%2F../logs/1/1/0".into(), &other, 404),
    ] {
        let url = format!(
            "/api/v1/namespaces/decentsched/services/https:decentsched:results/proxy/v1/{path}"
        );
        let request = http::Request::get(url)
            .header("x-decentsched-token", token)
            .body(Vec::new().into())
            .unwrap();
        assert_eq!(
            RUNTIME.block_on(lab.client("a").send(request)).unwrap().status(),
            code,
            "{path}"
        );
    }
    lab.kubectl(
        "a",
        "create rolebinding here --clusterrole=decentsched-results --serviceaccount=default:reader",
    );
    assert_eq!(eventually("RBAC to take effect", || as_reader("logs private").ok()), "results\n");
}

#[test]
fn users_text_stays_text_and_links_lead_nowhere() {
    let (lab, outside) = (lab(), tempfile::tempdir().unwrap());
    let canary = outside.path().join("canary").display().to_string();
    let text = format!(
        "'\"; touch {canary}; $(touch {canary}) `touch {canary}` %j\n#SBATCH --partition=none\n--help"
    );
    let name = "$(touch x); `y` 'z\"\n#SBATCH -p none";
    let dir = outside.path().join(name);
    fs::create_dir(&dir).unwrap();
    lab.apply("a", &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "text"}, "data": {"k": text}}));
    let inputs = json!([{"path": name, "configMap": {"name": "text", "key": "k"}}]);
    let spec = json!({
        "command": ["bash", "-c", "printf '%s|%s|' \"$0\" \"$VALUE\"; cat -- \"$1\"", text, name],
        "env": [{"name": "VALUE", "value": text}],
        "inputs": inputs,
        "workDir": dir,
        "checkpoint": {"stopFile": "$(touch y)"},
    });
    submit(&lab, "text", spec);
    submit(
        &lab,
        "directives",
        json!({"script": "#!/bin/sh\n#SBATCH --partition=none\n#PBS -q none\ntrue"}),
    );
    submit(&lab, "software", json!({"script": "true", "software": [format!("$(touch {canary})")]}));
    fs::write(outside.path().join("secret"), "not an output").unwrap();
    let script = format!("ln -s {} out; while sleep 0.1; do :; done", outside.path().display());
    submit(
        &lab,
        "links",
        json!({"script": script, "checkpoint": {"stopFile": "out/STOP"}, "shapes": [{"nodes": 1, "walltime": "1s"}], "retries": 0}),
    );

    ["text", "directives"].iter().for_each(|job| drop(lab.await_phase("a", job, Phase::Succeeded)));
    assert_eq!(lab.decent("a", "logs text").unwrap(), format!("{text}|{text}|{text}"));
    lab.await_status("a", "software", |status| reason(status, Stalled) == Some("NoClusterFits"));
    assert_eq!(
        lab.await_phase("a", "links", Phase::Failed)
            .outputs
            .map(|outputs| (outputs.files, outputs.bytes)),
        Some((1, 0))
    );
    assert_says(&lab.decent("a", "logs links").unwrap(), "outside the work directory");
    assert_eq!(
        (files(&outside), files(&dir)),
        (vec![name.to_owned(), "secret".into()], vec![name.to_owned()])
    );
}

#[test]
fn each_tenant_runs_as_its_own_agents_account_which_needs_no_root() {
    let lab = own_lab("--sites 1 --nodes 2");
    agent_without_root(&lab);

    let script = "srun id -un 2>/dev/null; ! ls ~/../home/.decentsched 2>/dev/null || exit 9
        mkdir -p locked/in; echo kept >locked/in/file; chmod -R a-w locked
        srun bash -c 'touch ~/up.$SLURM_PROCID; until [[ -e ~/go ]]; do sleep 0.1; done' 2>/dev/null";
    let policy = json!({"crashSafe": true});
    submit(
        &lab,
        "modest",
        json!({"script": script, "shapes": [{"nodes": 2, "walltime": "1h"}], "checkpoint": policy}),
    );
    // A snapshot that is taken while tasks are still starting is discarded, and the log says so.
    until("both tasks", || {
        ["up.0", "up.1"].iter().all(|up| lab.dir.join("a/guest").join(up).exists())
    });
    request_checkpoint(&lab, "modest");
    lab.await_status("a", "modest", |status| status.checkpoint.is_some());
    lab.shell("a", "touch ~/../guest/go");
    lab.await_phase("a", "modest", Phase::Succeeded);
    assert_eq!(lab.decent("a", "logs modest").unwrap(), "nobody\nnobody\n");
    assert_eq!(read(lab.outputs("a", "modest"), "locked/in/file"), "kept\n");
    until("its files to be cleaned", || {
        files(lab.dir.join("a/guest/.decentsched/jobs")).is_empty()
    });
}
