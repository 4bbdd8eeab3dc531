//! AWS profiles, from `~/.aws` through the SDK: keys, roles, single sign-on and credential processes.

use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{env, fmt, io};

use async_trait::async_trait;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region, meta::region::ProvideRegion};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_http_client::tls::{self, rustls_provider::CryptoMode};
use object_store::CredentialProvider;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use tokio::sync::Mutex;

/// Credentials are fetched again this long before they expire.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);
/// With any of these, the environment says how to sign, and no profile is looked for unless one is named.
const ROLE_VARIABLES: [&str; 3] =
    ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];

/// Fills in the credentials, the region and the endpoint that the environment has not given.
pub(crate) async fn apply(mut builder: AmazonS3Builder) -> io::Result<AmazonS3Builder> {
    use AmazonS3ConfigKey as Key;
    let name = env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty());
    let needs_credentials = builder.get_config_value(&Key::AccessKeyId).is_none()
        && builder.get_config_value(&Key::SkipSignature).is_none_or(|skips| skips == "false");
    let has_role = ROLE_VARIABLES.iter().any(|variable| env::var_os(variable).is_some());
    if name.is_none() && (has_role || !needs_credentials) {
        return Ok(builder);
    }

    let region = match builder.get_config_value(&Key::Region) {
        Some(region) => Region::new(region),
        None => ProfileFileRegionProvider::new().region().await.unwrap_or(Region::from_static("us-east-1")),
    };
    let http =
        aws_smithy_http_client::Builder::new().tls_provider(tls::Provider::Rustls(CryptoMode::Ring)).build_https();
    if needs_credentials {
        let config = ProviderConfig::without_region().with_region(Some(region.clone())).with_http_client(http.clone());
        let config = config.with_behavior_version(Some(BehaviorVersion::latest()));
        let source = ProfileFileCredentialsProvider::builder().configure(&config).build();
        let current = match source.provide_credentials().await {
            Ok(credentials) => Mutex::new(credentials),
            Err(CredentialsError::CredentialsNotLoaded(_)) if name.is_none() => return Ok(builder),
            Err(error) => return Err(io::Error::other(explain(&error))),
        };
        builder = builder.with_credentials(Arc::new(Profile { source, current }));
    }
    // With a region and no credentials to find, the SDK asks no metadata service.
    let settings = aws_config::defaults(BehaviorVersion::latest()).region(region.clone()).no_credentials();
    let settings = settings.http_client(http).load().await;
    if let Some(endpoint) = settings.endpoint_url().filter(|_| builder.get_config_value(&Key::Endpoint).is_none()) {
        builder = builder.with_endpoint(endpoint);
    }
    Ok(builder.with_region(region.as_ref()))
}

fn explain(error: &CredentialsError) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let name = env::var("AWS_PROFILE").unwrap_or_else(|_| "default".into());
    format!("the AWS profile {name:?} cannot be used: {}", Vec::from_iter(causes.map(ToString::to_string)).join(": "))
}

struct Profile {
    source: ProfileFileCredentialsProvider,
    current: Mutex<Credentials>,
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile").finish_non_exhaustive()
    }
}

#[async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let mut current = self.current.lock().await;
        if current.expiry().is_some_and(|expiry| expiry < SystemTime::now() + EXPIRY_MARGIN) {
            let failed = |error| object_store::Error::Generic { store: "S3", source: explain(&error).into() };
            *current = self.source.provide_credentials().await.map_err(failed)?;
        }
        Ok(Arc::new(AwsCredential {
            key_id: current.access_key_id().into(),
            secret_key: current.secret_access_key().into(),
            token: current.session_token().map(Into::into),
        }))
    }
}
