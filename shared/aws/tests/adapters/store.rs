use serde_json::json;
use ticklake_aws::Env;
use ticklake_core::Put;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

async fn next_request(listener: &TcpListener) -> TcpStream {
    let (mut connection, _) = listener.accept().await.unwrap();
    // The body is one flat JSON object.
    while connection.read_u8().await.unwrap() != b'}' {}
    connection
}

#[tokio::test]
async fn a_conditional_write_is_sent_again_after_its_connection_is_reset() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let env = Env::from_iter([
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "key"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_ENDPOINT_URL", &format!("http://{}", listener.local_addr().unwrap())),
        ("TICKLAKE_LAKE", "s3://bucket"),
    ]);
    tokio::spawn(async move {
        next_request(&listener).await.set_zero_linger().unwrap();
        let answer = b"HTTP/1.1 200 OK\r\nETag: \"1\"\r\nContent-Length: 0\r\n\r\n";
        next_request(&listener).await.write_all(answer).await.unwrap();
    });
    let lake = ticklake_aws::services(&env).unwrap().lake;
    assert_eq!(lake.create(&"record.json".into(), &json!({"n": 1})).await.unwrap(), Put::Created);
}
