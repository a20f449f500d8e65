//! AWS Secrets Manager.

use async_trait::async_trait;
use aws_sdk_secretsmanager::Client;
use aws_sdk_secretsmanager::error::ProvideErrorMetadata;
use ticklake_core::ports::SecretsManager;
use ticklake_core::{Error, Result};
use tokio::sync::OnceCell;

use crate::sdk::{failed, sdk_config};

const SERVICE: &str = "Secrets Manager";
/// A token names a version, and the service refuses another value under one that it has.
const FIRST_VERSION: &str = "ticklake-first-value-000000000000001";

#[derive(Debug, Default)]
pub struct AwsSecrets(OnceCell<Client>);

impl AwsSecrets {
    /// Uses this client instead of one made from [`sdk_config`].
    pub fn with_client(client: Client) -> Self {
        Self(client.into())
    }

    async fn client(&self) -> Result<&Client> {
        let connect = async || sdk_config().await.map(Client::new);
        self.0.get_or_try_init(connect).await.map_err(|error| failed(SERVICE, error))
    }
}

#[async_trait]
impl SecretsManager for AwsSecrets {
    async fn get(&self, id: &str) -> Result<Option<String>> {
        match self.client().await?.get_secret_value().secret_id(id).send().await {
            Ok(found) => match found.secret_string {
                None => Err(failed(SERVICE, format!("secret {id} is binary: store it as text"))),
                text => Ok(text),
            },
            Err(error) if error.code() == Some("ResourceNotFoundException") => Ok(None),
            Err(error) => Err(cannot("read", id, &error)),
        }
    }

    async fn put_first(&self, id: &str, text: &str) -> Result<()> {
        let put = self.client().await?.put_secret_value().secret_id(id).secret_string(text);
        match put.client_request_token(FIRST_VERSION).send().await {
            Err(error) if error.code() != Some("ResourceExistsException") => {
                Err(cannot("write", id, &error))
            }
            _ => Ok(()),
        }
    }
}

/// Not the error's full context, which can quote the response.
fn cannot(verb: &str, id: &str, error: &(impl ProvideErrorMetadata + ToString)) -> Error {
    let cause = error.code().map_or_else(|| error.to_string(), str::to_owned);
    failed(SERVICE, format!("cannot {verb} secret {id} ({cause}): check its value and its access"))
}
