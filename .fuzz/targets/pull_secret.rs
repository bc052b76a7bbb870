#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pulldoctor::fuzz::pull_secret(bytes));
