//! Reads a token's expiry without asking anyone.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::Value;

pub fn read(password: &str) -> Option<Timestamp> {
    jwt(password).or_else(|| ecr(password))
}

fn jwt(token: &str) -> Option<Timestamp> {
    let [_, claims, _] = token.split('.').collect::<Vec<_>>()[..] else { return None };
    seconds(&BASE64_URL_SAFE_NO_PAD.decode(claims.trim_end_matches('=')).ok()?, "exp")
}

/// An ECR password is the base64 of JSON. AWS doesn't document that, so a failure here means "unknown".
fn ecr(token: &str) -> Option<Timestamp> {
    seconds(&BASE64_STANDARD_NO_PAD.decode(token.trim_end_matches('=')).ok()?, "expiration")
}

fn seconds(json: &[u8], field: &str) -> Option<Timestamp> {
    let seconds = serde_json::from_slice::<Value>(json).ok()?.get(field)?.as_f64()?;
    if seconds > 0.0 { Timestamp::from_second(seconds as i64).ok() } else { None }
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_STANDARD;

    use super::*;

    #[test]
    fn tokens_that_carry_an_expiry_give_it() {
        let jwt = |claims: &str| format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(claims));
        let expiry = Timestamp::from_second(1_700_000_000).ok();
        assert_eq!(read(&jwt(r#"{"exp":1700000000}"#)), expiry);
        assert_eq!(read(&BASE64_STANDARD.encode(r#"{"payload":"x","version":"2","expiration":1700000000}"#)), expiry);
        for token in ["hunter2", "a.b.c", "", &jwt("{}"), &jwt(r#"{"exp":1e300}"#), &jwt(r#"{"exp":0}"#)] {
            assert_eq!(read(token), None, "{token}");
        }
    }
}
