//! Bodies that are large, slow, cut off or unwanted, sent over a bare socket.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use ticklake_intake::Limits;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

/// Sends the request's head alone, with `framing` to announce its body.
async fn open(call: &Call, framing: &str) -> TcpStream {
    let mut head = format!("POST {} HTTP/1.1\r\nHost: test\r\n{framing}\r\n", call.path);
    for (name, value) in &call.headers {
        head += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    let mut socket = TcpStream::connect(call.address).await.unwrap();
    socket.write_all(format!("{head}\r\n").as_bytes()).await.unwrap();
    socket
}

async fn chunked(call: &Call) -> TcpStream {
    let mut socket = open(call, "Transfer-Encoding: chunked").await;
    for piece in call.body.chunks(10_000).chain([&[][..]]) {
        let frame = [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat();
        socket.write_all(&frame).await.unwrap();
    }
    socket
}

async fn status(socket: &mut TcpStream) -> String {
    let mut line = [0; 12];
    socket.read_exact(&mut line).await.unwrap();
    String::from_utf8_lossy(&line[9..]).into_owned()
}

/// A request that has sent enough to begin a multipart upload, and no more.
async fn half_sent(world: &World) -> TcpStream {
    let mut socket = open(&world.ingest(&[]), &format!("Content-Length: {}", 9 * CHUNK)).await;
    let before = world.probe.parts.load(SeqCst);
    socket.write_all(&filler(2 * CHUNK + 10)).await.unwrap();
    eventually("two parts", || world.probe.parts.load(SeqCst) == before + 2).await;
    socket
}

async fn with_limits(change: impl FnOnce(&mut Limits)) -> World {
    let mut setup = Setup::default();
    change(&mut setup.limits);
    World::with(setup).await
}

#[tokio::test]
async fn a_body_of_any_size_is_stored_whole_and_only_a_large_one_in_parts() {
    let overhead = tick(DELTA, b"").len();
    for size in [CHUNK - 1, CHUNK, CHUNK + 1, 2 * CHUNK, 20 * CHUNK + 7] {
        for declares_length in [true, false] {
            let world = World::start().await;
            let zip = tick(DELTA, &filler(size - overhead));
            if declares_length {
                assert_eq!(world.ingest(&zip).code().await, 202)
            } else {
                assert_eq!(status(&mut chunked(&world.ingest(&zip)).await).await, "202")
            }
            assert!(world.stored_zip("acme").await == zip, "{size} bytes");
            assert_eq!(world.keys().await, admitted_keys());
            let parts = if size <= CHUNK { 0 } else { size.div_ceil(CHUNK) };
            assert_eq!(world.probe.parts.load(SeqCst), parts);
            assert!(world.probe.largest_part.load(SeqCst) <= CHUNK);
        }
    }
}

#[tokio::test]
async fn the_limit_is_exact_whether_declared_or_found_while_streaming() {
    let fits = tick(DELTA, &filler(4 * CHUNK));
    let over = tick(DELTA, &filler(4 * CHUNK + 1));
    let world = with_limits(|limits| limits.max_zip_bytes = fits.len() as u64).await;
    let message = world.ingest(&over).refused(413, "too_large").await;
    assert!(message.contains(&fits.len().to_string()));
    world.upload(&over).refused(413, "too_large").await;
    assert_eq!(world.probe.begun.load(SeqCst), 0);

    assert_eq!(status(&mut chunked(&world.ingest(&over)).await).await, "413");
    assert_eq!((world.probe.begun.load(SeqCst), world.probe.aborted.load(SeqCst)), (1, 1));
    assert_eq!(world.keys().await, [""; 0]);
    assert_eq!(status(&mut chunked(&world.ingest(&fits)).await).await, "202");
}

#[tokio::test]
async fn a_stalled_upload_is_aborted_with_408() {
    let world = with_limits(|limits| limits.stall = Duration::from_secs(1)).await;
    assert_eq!(status(&mut half_sent(&world).await).await, "408");
    assert_eq!(world.probe.aborted.load(SeqCst), 1);
    assert_eq!(world.keys().await, [""; 0]);
}

#[tokio::test]
async fn an_upload_whose_client_goes_away_is_aborted() {
    let world = with_limits(|limits| limits.stall = Duration::from_secs(3600)).await;
    drop(half_sent(&world).await);
    eventually("an abort", || world.probe.aborted.load(SeqCst) == 1).await;
    assert_eq!(world.keys().await, [""; 0]);
}

#[tokio::test]
async fn an_upload_whose_part_fails_is_aborted_with_503() {
    for size in [CHUNK + 1, 40 * CHUNK] {
        let world = World::start().await;
        world.probe.fail(Some("part"));
        world.ingest(&tick(DELTA, &filler(size))).refused(503, "unavailable").await;
        assert_eq!(world.probe.aborted.load(SeqCst), 1);
        assert_eq!(world.keys().await, [""; 0]);
    }
}

#[tokio::test]
async fn a_stopping_server_aborts_what_it_is_still_receiving() {
    let world = World::start().await;
    let mut socket = half_sent(&world).await;
    world.stop.cancel();
    assert_eq!(status(&mut socket).await, "503");
    world.server.await.unwrap().unwrap();
    assert_eq!(world.probe.aborted.load(SeqCst), 1);
}

#[tokio::test]
async fn a_client_that_reads_only_after_sending_everything_still_gets_its_refusal() {
    let world = World::start().await;
    let body = vec![0; 48 << 20];
    let call = world.ingest(&[]);
    for (call, expected) in [
        (call.clone().by_org("nobody"), "401"),
        (call.clone().without("X-Dt"), "400"),
        (Call { path: "/v2/ingest".into(), ..call.clone() }, "404"),
        (call.clone().set("Connection", "close"), "413"),
        (call, "413"),
    ] {
        let mut socket = open(&call, &format!("Content-Length: {}", body.len())).await;
        socket.write_all(&body).await.unwrap();
        assert_eq!(status(&mut socket).await, expected);
    }
}

#[tokio::test]
async fn a_client_that_asks_first_is_refused_before_it_sends() {
    let world = World::start().await;
    let zip = tick(DELTA, b"rows");
    let framing = format!("Expect: 100-continue\r\nContent-Length: {}", zip.len());
    let refused = world.ingest(&zip).by_org("nobody");
    assert_eq!(status(&mut open(&refused, &framing).await).await, "401");
    assert_eq!(status(&mut open(&world.ingest(&zip), &framing).await).await, "100");
}

#[tokio::test]
async fn an_org_that_holds_its_share_of_memory_waits_and_others_do_not() {
    let world = with_limits(|limits| limits.buffer_bytes = 2 * CHUNK).await;
    let slow = half_sent(&world).await;
    let zip = tick(DELTA, b"rows");
    let waiting = tokio::spawn(world.ingest(&zip).code());
    assert_eq!(world.ingest(&zip).by_org("rival").code().await, 202);
    assert_eq!(world.status().code().await, 404);
    assert!(!waiting.is_finished());
    drop(slow);
    assert_eq!(waiting.await.unwrap(), 202);
}
