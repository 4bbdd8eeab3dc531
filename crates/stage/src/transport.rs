//! HTTP for the stores' clients. It gives up soon on an address that has never answered, and keeps one odd key from
//! failing a whole listing.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

/// An address that has never answered is more likely wrong than busy, so it gets only so many tries.
const FIRST_TRIES_MAX: usize = 3;
/// Stands in a listed key for whatever `object_store` would refuse there.
pub(crate) const ODD_MARK: char = '\u{fffd}';

#[derive(Debug)]
pub(crate) struct Transport;

impl HttpConnector for Transport {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let inner = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(Client { inner, has_answered: false.into(), failures: 0.into() }))
    }
}

#[derive(Debug)]
struct Client {
    inner: HttpClient,
    has_answered: AtomicBool,
    failures: AtomicUsize,
}

#[async_trait]
impl HttpService for Client {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut query = request.uri().query().unwrap_or_default().split('&');
        let is_listing = query.any(|pair| matches!(pair, "list-type=2" | "comp=list"));
        let response = match self.inner.execute(request).await {
            Err(error)
                if !self.has_answered.load(Relaxed) && self.failures.fetch_add(1, Relaxed) + 1 >= FIRST_TRIES_MAX =>
            {
                // This kind is not tried again.
                return Err(HttpError::new(HttpErrorKind::Unknown, error));
            }
            response => response?,
        };
        self.has_answered.store(true, Relaxed);
        if !is_listing || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let page = with_usable_keys(&String::from_utf8_lossy(&body.bytes().await?), "Key");
        Ok(HttpResponse::from_parts(head, with_usable_keys(&page, "Name").into()))
    }
}

/// The same XML, with each key that is inside a `tag` made usable.
fn with_usable_keys(page: &str, tag: &str) -> String {
    let (opening, closing) = (format!("<{tag}>"), format!("</{tag}>"));
    let mut pieces = page.split(&opening);
    let mut page = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (key, rest) = piece.split_at(piece.find(&closing).unwrap_or(0));
        page.extend([&opening, &usable(key), rest]);
    }
    page
}

/// Marks empty parts, `.`, `..` and control characters. The key then fails only a query that would read its object.
fn usable(key: &str) -> String {
    let (key, end) = key.strip_suffix('/').map_or((key, ""), |folder| (folder, "/"));
    let part = |part: &str| match part {
        "" | "." | ".." if !key.is_empty() => format!("{part}{ODD_MARK}"),
        _ => without_controls(part),
    };
    Vec::from_iter(key.split('/').map(part)).join("/") + end
}

/// In XML, a control character may also be written as `&#10;` or `&#xA;`.
fn without_controls(text: &str) -> String {
    let mut pieces = text.split("&#");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (number, rest) = piece.split_once(';').unwrap_or_default();
        let code = number.strip_prefix('x').map_or_else(|| number.parse(), |hex| u8::from_str_radix(hex, 16));
        if code.is_ok_and(|code| code.is_ascii_control()) {
            text.push(ODD_MARK);
            text.push_str(rest);
        } else {
            text.extend(["&#", piece]);
        }
    }
    text.chars().map(|character| if character.is_ascii_control() { ODD_MARK } else { character }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_path_cannot_have_is_marked() {
        for (key, expected) in [
            ("t/a b&#39;&amp;.arrow", "t/a b&#39;&amp;.arrow"),
            ("t/folder/", "t/folder/"),
            ("t/_tmp//log.txt", "t/_tmp/?/log.txt"),
            ("t/../a/.", "t/..?/a/.?"),
            ("t/a\n&#xA;&#13;b", "t/a???b"),
        ] {
            let page = with_usable_keys(&format!("<A><Key>{key}</Key></A>"), "Key");
            assert_eq!(page.replace(ODD_MARK, "?"), format!("<A><Key>{expected}</Key></A>"));
        }
    }
}
