//! A client for a bucket, from the settings that each cloud's own tools use.

use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};

use crate::buckets::failure;
use crate::profiles;
use crate::transport::Transport;

/// How long a request is tried again. That outlasts a minute of throttling, or two tries that hang for their 30 seconds.
const PATIENCE: Duration = Duration::from_secs(90);
const PAUSE_MAX: Duration = Duration::from_secs(5);

/// `bucket` is a URL such as `s3://logs`.
pub(crate) async fn connect(bucket: &str) -> io::Result<Arc<dyn ObjectStore>> {
    let backoff = BackoffConfig { max_backoff: PAUSE_MAX, ..BackoffConfig::default() };
    let retry = RetryConfig { backoff, max_retries: 1000, retry_timeout: PATIENCE };
    match bucket.split_once("://").unwrap_or_default().0 {
        "s3" => {
            let builder = amazon().await?.with_url(bucket).with_retry(retry).with_http_connector(Transport);
            Ok(Arc::new(builder.build().map_err(failure)?))
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(bucket).with_retry(retry);
            Ok(Arc::new(builder.with_http_connector(Transport).build().map_err(failure)?))
        }
        "az" => {
            let builder = azure(|name| env::var(name).ok()).with_url(bucket).with_retry(retry);
            Ok(Arc::new(builder.with_http_connector(Transport).build().map_err(failure)?))
        }
        _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "only s3://, gs:// and az:// URLs can be read")),
    }
}

async fn amazon() -> io::Result<AmazonS3Builder> {
    let builder = profiles::apply(AmazonS3Builder::from_env()).await?;
    let setting = |key| builder.get_config_value(&key);
    let endpoint = setting(AmazonS3ConfigKey::S3Endpoint).or_else(|| setting(AmazonS3ConfigKey::Endpoint));
    // The AWS tools take an endpoint's own scheme as leave to use it.
    Ok(if endpoint.is_some_and(|url| url.starts_with("http://")) { builder.with_allow_http(true) } else { builder })
}

/// Adds the variables of the `az` command to those that `object_store` reads, which win.
fn azure(variable: impl Fn(&str) -> Option<String>) -> MicrosoftAzureBuilder {
    let connection = variable("AZURE_STORAGE_CONNECTION_STRING").unwrap_or_default();
    let part = |name: &str| {
        let mut parts = connection.split(';').filter_map(|part| part.trim().split_once('='));
        parts.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.to_owned())
    };
    let settings = [
        (AzureConfigKey::AccountName, part("AccountName").or_else(|| variable("AZURE_STORAGE_ACCOUNT"))),
        (AzureConfigKey::AccessKey, part("AccountKey").or_else(|| variable("AZURE_STORAGE_KEY"))),
        (AzureConfigKey::SasKey, part("SharedAccessSignature")),
        (AzureConfigKey::Endpoint, part("BlobEndpoint")),
    ];
    let mut builder = MicrosoftAzureBuilder::from_env();
    for (key, value) in settings {
        if let Some(value) = value.filter(|_| builder.get_config_value(&key).is_none()) {
            builder = builder.with_config(key, value);
        }
    }
    let is_plain = part("BlobEndpoint").is_some_and(|url| url.starts_with("http://"));
    if is_plain { builder.with_allow_http(true) } else { builder }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variables_of_the_az_command_are_read() {
        let account_and_key = |variables: &[(&str, &str)]| {
            let builder = azure(|name| variables.iter().find(|it| it.0 == name).map(|it| it.1.into()));
            [AzureConfigKey::AccountName, AzureConfigKey::AccessKey].map(|key| builder.get_config_value(&key).unwrap())
        };
        assert_eq!(
            account_and_key(&[("AZURE_STORAGE_ACCOUNT", "logs"), ("AZURE_STORAGE_KEY", "a2V5")]),
            ["logs", "a2V5"]
        );
        let connection = "DefaultEndpointsProtocol=https;AccountName=logs;AccountKey=aw==;";
        assert_eq!(account_and_key(&[("AZURE_STORAGE_CONNECTION_STRING", connection)]), ["logs", "aw=="]);
    }
}
