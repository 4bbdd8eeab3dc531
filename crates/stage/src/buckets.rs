//! Listings of buckets, and reads that are sure to be of one version.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use ringscan::internal::Object;

use crate::clients;
use crate::transport::ODD_MARK;

/// Marks a version that is a time, for stores that have no ETags.
const TIME: &str = "time ";
/// Ranges of metadata that are this near share a request.
const GAP_BYTES_MAX: u64 = 64 << 10;
const REQUEST_BYTES_MAX: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Default)]
pub(crate) struct Buckets {
    clients: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
    /// Held while a client is made, which may run a program for its credentials.
    connecting: tokio::sync::Mutex<()>,
}

/// A client's settings may hold secrets.
impl fmt::Debug for Buckets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.clients.lock().keys()).finish()
    }
}

impl Buckets {
    pub(crate) fn insert(&self, bucket: &str, store: Arc<dyn ObjectStore>) {
        self.clients.lock().insert(bucket.trim_end_matches('/').into(), store);
    }

    /// The bucket's URL, its client, and the key.
    async fn find<'a>(&self, url: &'a str) -> io::Result<(&'a str, Arc<dyn ObjectStore>, Path)> {
        let invalid = |cause: &dyn fmt::Display| io::Error::new(io::ErrorKind::InvalidInput, cause.to_string());
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty() {
            return Err(invalid(&"the URL names no bucket"));
        }
        let (bucket, key) = (&url[..scheme.len() + 3 + name.len()], Path::parse(key).map_err(|error| invalid(&error))?);
        let known = || self.clients.lock().get(bucket).cloned();
        if let Some(store) = known() {
            return Ok((bucket, store, key));
        }
        let _connecting = self.connecting.lock().await;
        let store = match known() {
            Some(store) => store,
            None => clients::connect(bucket).await?,
        };
        self.insert(bucket, Arc::clone(&store));
        Ok((bucket, store, key))
    }

    pub(crate) async fn list(&self, url: &str) -> io::Result<Vec<Object>> {
        let (bucket, store, key) = self.find(url).await?;
        let object = |meta: ObjectMeta| Object {
            url: format!("{bucket}/{}", meta.location),
            version: version(&meta),
            bytes: meta.size,
        };
        let mut refusal = None;
        if !url.ends_with('/') && !key.as_ref().is_empty() {
            match store.head(&key).await {
                // Some stores show a folder as an empty object.
                Ok(meta) if meta.size > 0 || meta.location.extension().is_some() => return Ok(vec![object(meta)]),
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                // A policy may allow only what is below the prefix, so this counts only if nothing is there.
                Err(error @ object_store::Error::PermissionDenied { .. }) => refusal = Some(error),
                Err(error) => return Err(failure(error)),
            }
        }
        let listed: Vec<_> = store.list(Some(&key)).try_collect().await.map_err(failure)?;
        if let Some(refusal) = refusal.filter(|_| listed.is_empty()) {
            return Err(failure(refusal));
        }
        Ok(without_folders(listed, &key).map(object).collect())
    }

    pub(crate) async fn read(&self, object: &Object, range: Range<u64>) -> io::Result<Vec<u8>> {
        if range.is_empty() {
            return Ok(Vec::new());
        }
        let ((_, store, key), len) = (self.find(&object.url).await?, range.end - range.start);
        let if_match = (!object.version.starts_with(TIME)).then(|| object.version.clone());
        let changed = || {
            io::Error::new(
                io::ErrorKind::StaleNetworkFileHandle,
                "the object was replaced or deleted during the query; run it again",
            )
        };
        let failed = |error| match error {
            object_store::Error::NotFound { .. } if object.url.contains(ODD_MARK) => {
                io::Error::other("its key has an empty part or a control character, and cannot be read; rename it")
            }
            object_store::Error::Precondition { .. } | object_store::Error::NotFound { .. } => changed(),
            other => failure(other),
        };
        let answer = store
            .get_opts(&key, GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() })
            .await
            .map_err(failed)?;
        // Not every store honours the condition, and not all quote an ETag in the same way each time.
        if version(&answer.meta).trim_matches('"') != object.version.trim_matches('"')
            || answer.meta.size != object.bytes
        {
            return Err(changed());
        }
        let bytes = answer.bytes().await.map_err(failed)?;
        if bytes.len() as u64 == len {
            Ok(bytes.into())
        } else {
            Err(io::Error::other("the store's answer was cut short"))
        }
    }

    pub(crate) async fn read_all(&self, object: &Object, ranges: Vec<Range<u64>>) -> io::Result<Vec<Vec<u8>>> {
        let mut requests: Vec<(Range<u64>, Vec<Range<u64>>)> = Vec::new();
        for range in ranges {
            match requests.last_mut() {
                Some((whole, parts))
                    if (whole.end..whole.end + GAP_BYTES_MAX).contains(&range.start)
                        && range.end - whole.start <= REQUEST_BYTES_MAX =>
                {
                    whole.end = range.end;
                    parts.push(range);
                }
                _ => requests.push((range.clone(), vec![range])),
            }
        }
        let answers = stream::iter(requests).map(|(whole, parts)| async move {
            let bytes = self.read(object, whole.clone()).await?;
            let part = |part: Range<u64>| {
                bytes[(part.start - whole.start) as usize..(part.end - whole.start) as usize].to_vec()
            };
            Ok(parts.into_iter().map(part).collect::<Vec<_>>())
        });
        answers.buffered(REQUESTS_AT_ONCE).try_concat().await
    }
}

/// Consoles and Hadoop mark a folder with an empty object whose name ends in `/`. A listing drops that `/`.
fn without_folders(listed: Vec<ObjectMeta>, prefix: &Path) -> impl Iterator<Item = ObjectMeta> + use<> {
    let mut folders = HashSet::from([prefix.to_string()]);
    for name in listed.iter().map(|meta| meta.location.as_ref()) {
        folders.extend(name.match_indices('/').map(|(at, _)| name[..at].to_owned()));
    }
    listed.into_iter().filter(move |meta| meta.size > 0 || !folders.contains(meta.location.as_ref()))
}

fn version(meta: &ObjectMeta) -> String {
    // A listing and a HEAD of one object may differ in their quotes, and must name the same copy.
    match &meta.e_tag {
        Some(tag) if tag.len() >= 16 && !tag.contains('"') => format!("\"{tag}\""),
        Some(tag) => tag.clone(),
        None => format!("{TIME}{}", meta.last_modified.timestamp()),
    }
}

pub(crate) fn failure(error: object_store::Error) -> io::Error {
    let is_missing = matches!(error, object_store::Error::NotFound { .. });
    let text = error.to_string();
    let tag = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
    let text = tag("Code")
        .zip(tag("Message"))
        .map_or_else(|| text.clone(), |(code, message)| format!("the store says {code}: {message}"));
    let is_redirect = text.contains("redirect without LOCATION");
    let text = if is_redirect { "the bucket is in another region; set AWS_REGION to that".into() } else { text };
    io::Error::new(if is_missing { io::ErrorKind::NotFound } else { io::ErrorKind::Other }, text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_marks_of_folders_are_left_out_and_empty_files_are_not() {
        let meta = |(name, size)| ObjectMeta {
            location: Path::from(name),
            last_modified: Default::default(),
            size,
            e_tag: None,
            version: None,
        };
        let listed = [("t", 0), ("t/a.arrow", 0), ("t/a.arrow/0.arrow", 9), ("t/b.arrow", 0)].map(meta);
        let kept: Vec<_> = without_folders(listed.into(), &"t".into()).map(|meta| meta.location.to_string()).collect();
        assert_eq!(kept, ["t/a.arrow/0.arrow", "t/b.arrow"]);
    }
}
