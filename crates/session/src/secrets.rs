//! Keeping keys out of logs, output and requests.

use std::{
    borrow::Cow,
    sync::{Arc, PoisonError, RwLock, RwLockReadGuard},
};

/// Anything shorter is a placeholder such as `x`, and masking it would garble ordinary text.
const MIN_BYTES: usize = 12;

/// The keys that this process knows. Clones share them, since one can be learnt at any time.
#[derive(Clone, Default)]
pub struct Secrets(Arc<RwLock<Vec<String>>>);

impl Secrets {
    pub const MASK: &str = "[masked key]";

    /// Whether a header or a variable of this name holds a credential: `X-Api-Key` does, and `GIT_AUTHOR_NAME` does not.
    pub fn is_credential(name: &str) -> bool {
        let endings = ["auth", "authorization", "cookie", "credentials", "key", "password", "secret", "token"];
        name.to_lowercase()
            .split(['_', '-', '.'])
            .any(|word| word == "pat" || endings.iter().any(|ending| word.ends_with(ending)))
    }

    pub fn add(&self, secret: &str) {
        let mut keys = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if secret.len() >= MIN_BYTES && !keys.iter().any(|known| known == secret) {
            keys.push(secret.to_owned());
        }
    }

    /// These and `more`, for one call. With any more, it does not learn of later keys.
    pub fn and(&self, more: &[String]) -> Self {
        if more.is_empty() {
            return self.clone();
        }
        let mut all = self.all();
        all.extend(more.iter().filter(|secret| secret.len() >= MIN_BYTES).cloned());
        Self(Arc::new(RwLock::new(all)))
    }

    fn keys(&self) -> RwLockReadGuard<'_, Vec<String>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// For another process of Cinnabar's that must mask them.
    pub fn all(&self) -> Vec<String> {
        self.keys().clone()
    }

    pub fn are_in(&self, bytes: &[u8]) -> bool {
        self.first(bytes).is_some()
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let keys = self.keys();
        let present = keys.iter().filter(|secret| text.contains(*secret));
        present.fold(text.into(), |text, secret| text.replace(secret, Self::MASK).into())
    }

    /// Passes on the masked form of a stream's `pending` bytes, but keeps back any end of them that may start a key.
    pub fn mask_stream(&self, pending: &mut Vec<u8>, sink: &mut dyn FnMut(&[u8])) {
        let mut rest = &pending[..];
        while let Some((start, len)) = self.first(rest) {
            sink(&rest[..start]);
            sink(Self::MASK.as_bytes());
            rest = &rest[start + len..];
        }
        let starts_key =
            |len: &usize| self.keys().iter().any(|key| key.as_bytes().starts_with(&rest[rest.len() - len..]));
        let longest = self.keys().iter().map(String::len).max().unwrap_or(0);
        let kept = (1..longest.min(rest.len() + 1)).rev().find(starts_key).unwrap_or(0);
        sink(&rest[..rest.len() - kept]);
        pending.drain(..pending.len() - kept);
    }

    fn first(&self, bytes: &[u8]) -> Option<(usize, usize)> {
        self.keys().iter().filter_map(|key| Some((memchr::memmem::find(bytes, key.as_bytes())?, key.len()))).min()
    }
}

#[cfg(test)]
mod tests {
    use super::Secrets;

    #[test]
    fn a_key_is_masked_wherever_the_stream_is_split() {
        let secrets = Secrets::default();
        secrets.add("sk-0123456789abcdef");
        let text = b"a sk-01 b sk-0123456789abcdefsk-0123456789abcdef c sk-0";
        for size in 1..text.len() {
            let (mut pending, mut out) = (Vec::new(), Vec::new());
            for chunk in text.chunks(size) {
                pending.extend_from_slice(chunk);
                secrets.mask_stream(&mut pending, &mut |bytes| out.extend_from_slice(bytes));
            }
            out.extend(pending);
            assert_eq!(String::from_utf8(out).unwrap(), "a sk-01 b [masked key][masked key] c sk-0");
        }
    }
}
