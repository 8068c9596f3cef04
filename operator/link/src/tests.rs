use crate::{identity::*, *};
use decent_model::{Digest, Name, Span, Witness};
use decent_protocol::wire::{Request, Terms, Ticket, VERSION};
use serde_json::json;
use std::sync::Arc;
use tokio::{
    io::AsyncReadExt,
    net::{TcpListener, TcpStream},
};

fn site(name: &str) -> Arc<Authority> {
    let name: Name = name.parse().unwrap();
    let (key, certificate) = Authority::generate(&name).unwrap();
    Authority::load(name, &key, &certificate).unwrap().into()
}

fn echo() -> Handler {
    handler(|_, body| async { Ok(Reply::bytes(body)) })
}

async fn listen(
    site: Arc<Authority>,
) -> (
    String,
    tokio::task::JoinHandle<
        anyhow::Result<(tokio_rustls::server::TlsStream<TcpStream>, Certificate)>,
    >,
) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (
        address,
        tokio::spawn(async move {
            tls::accept(listener.accept().await?.0, site.operator_credentials()?).await
        }),
    )
}

/// The dialling end, and the accepting end with these limits.
async fn pair(limits: Limits, answer: Handler) -> (Link, Link) {
    let (a, b) = (site("a"), site("b"));
    let (address, accepted) = listen(b.clone()).await;
    let dialled =
        tls::dial(&address, &b.trust, a.operator_credentials().unwrap(), echo()).await.unwrap();
    (dialled, Link::start(accepted.await.unwrap().unwrap().0, false, limits, answer))
}

#[tokio::test]
async fn either_end_can_ask_many_things_at_once() {
    let (dialled, accepted) = pair(Limits::TRUSTED, echo()).await;
    let calls =
        (0..600).map(|n| {
            let (link, body) = (
                [&dialled, &accepted][n % 2],
                vec![n as u8; if n % 100 < 2 { 1 << 20 } else { n }],
            );
            async move {
                assert!(link.call(&Request::Certify, body.clone()).await.unwrap().body == body)
            }
        });
    futures::future::join_all(calls).await;
}

#[tokio::test]
async fn a_caller_without_a_certificate_is_refused() {
    let b = site("b");
    let (address, accepted) = listen(b.clone()).await;
    let connector = tokio_rustls::TlsConnector::from(Arc::new(
        tls::client_config(&b.trust).unwrap().with_no_client_auth(),
    ));
    let name = Role::Operator.server_name(&b.trust.site).unwrap();
    let mut stream =
        connector.connect(name, TcpStream::connect(address).await.unwrap()).await.unwrap();
    assert!(accepted.await.unwrap().is_err());
    assert!(stream.read_u8().await.unwrap_err().to_string().contains("CertificateRequired"));
}

#[tokio::test]
async fn a_server_with_another_authority_is_not_believed() {
    let (address, _accepted) = listen(site("b")).await;
    let dialled =
        tls::dial(&address, &site("b").trust, site("a").operator_credentials().unwrap(), echo())
            .await;
    assert!(format!("{:#}", dialled.err().unwrap()).contains("invalid peer certificate"));
}

#[test]
fn a_certificate_holds_for_one_site_and_role_until_it_expires() {
    let (a, key) = (site("a"), new_key_pem().unwrap());
    let unknown = Credentials::self_signed(&key).unwrap().certificate;
    let issue = |life| {
        Credentials::from_pem(&key, &a.certify_agent(&unknown, life).unwrap()).unwrap().certificate
    };
    let agent = issue(Duration::from_secs(60));
    assert_eq!(agent.key().unwrap(), unknown.key().unwrap());
    assert!(a.trust.vouches_for(&agent, Role::Agent));
    assert!(!a.trust.vouches_for(&agent, Role::Operator));
    assert!(!a.trust.vouches_for(&unknown, Role::Agent));
    assert!(!site("a").trust.vouches_for(&agent, Role::Agent));
    let renamed = Trust::new("b".parse().unwrap(), &a.trust.pem).unwrap();
    assert!(!renamed.vouches_for(&a.operator_credentials().unwrap().certificate, Role::Operator));

    let (brief, deadline) =
        (issue(Duration::ZERO), std::time::Instant::now() + Duration::from_secs(30));
    while a.trust.vouches_for(&brief, Role::Agent) {
        assert!(std::time::Instant::now() < deadline, "it never expires");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn a_ticket_cannot_be_altered_or_signed_by_another_site() {
    let a = site("a");
    let witness = Witness { site: "c".parse().unwrap(), era: 0 };
    let terms = Terms { id: "a_u_0_1".parse().unwrap(), lease: Span::secs(10), witness };
    let mut signed = a
        .sign(&Ticket {
            terms,
            agent_key: Digest::of(b""),
            address: "c:1".into(),
            ca: String::new(),
        })
        .unwrap();
    assert!(a.trust.has_signed(&signed));
    assert!(!site("a").trust.has_signed(&signed));
    signed.json = signed.json.replace("10s", "99h");
    assert!(!a.trust.has_signed(&signed));
}

#[test]
fn a_token_and_an_authority_survive_being_saved_on_windows() {
    let a = site("a");
    let name = a.trust.site.clone();
    let home = Home {
        site: name.clone(),
        address: "a:1".into(),
        ca: a.trust.pem.clone(),
        subsystem: name.clone(),
        agent: name.clone(),
    };
    let token = Invitation { home, secret: "s".into() }.encode().unwrap();
    let saved = format!("\u{feff}{}\r\n {}\r\n\r\n", &token[..70], &token[70..]);
    assert_eq!(<Invitation>::decode(&saved).unwrap().secret, "s");
    assert!(<Invitation>::decode(&token[..70]).is_err());
    let trust =
        Trust::new(name, &format!("\u{feff}{}", a.trust.pem.replace('\n', "\r\n"))).unwrap();
    assert!(trust.vouches_for(&a.operator_credentials().unwrap().certificate, Role::Operator));
}

#[tokio::test]
async fn nonsense_is_refused_in_words_and_the_link_lives_on() {
    let (link, _accepted) = pair(Limits::STRANGER, echo()).await;
    let why = async |tag, request: serde_json::Value, body| {
        link.exchange(tag, &request, vec![0; body]).await.unwrap_err().to_string()
    };
    assert!(why(VERSION + 1, json!("Ping"), 0).await.contains("protocol version 2 was sent"));
    assert!(why(VERSION, json!({"Dance": 1}), 0).await.contains("unknown variant `Dance`"));
    assert!(
        why(VERSION, json!("x".repeat(3 << 20)), 0).await.contains("above the limit of 2097152")
    );
    assert!(why(VERSION, json!("Ping"), 1 << 20).await.contains("above the limit of 0"));
    let newer = json!({"Enrol": {"subsystem": "a", "agent": "a", "secret": "", "addedLater": 1}});
    link.exchange(VERSION, &newer, Vec::new()).await.unwrap();
}

#[tokio::test]
async fn too_many_requests_are_refused_at_once() {
    let (link, _accepted) = pair(Limits { per_second: 0, ..Limits::STRANGER }, echo()).await;
    assert_eq!(
        link.ask::<()>(&Request::Ping).await,
        Err(Failure::unavailable("more than 0 requests a second"))
    );

    let (link, _accepted) = pair(Limits::STRANGER, handler(|_, _| std::future::pending())).await;
    let calls = (0..5).map(|_| Box::pin(link.ask::<()>(&Request::Certify)));
    assert_eq!(
        futures::future::select_all(calls).await.0,
        Err(Failure::unavailable("more than 4 requests at once"))
    );
}

#[tokio::test]
async fn a_call_fails_when_the_other_end_goes() {
    let (link, accepted) = pair(Limits::TRUSTED, handler(|_, _| std::future::pending())).await;
    let (answer, ()) = tokio::join!(link.ask::<()>(&Request::Certify), async { accepted.close() });
    assert!(matches!(answer, Err(Failure::Unavailable(_))));
    link.closed().await;
}

#[test]
fn batches_are_bounded_in_count_and_bytes() {
    let lengths =
        |items: Vec<String>| by_size(items, |item| item).iter().map(Vec::len).collect::<Vec<_>>();
    assert_eq!(lengths(vec![String::new(); 1_100]), [500, 500, 100]);
    assert_eq!(lengths(vec!["x".repeat(400_000); 5]), [2, 2, 1]);
}
