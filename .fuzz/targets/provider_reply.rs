#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| pulldoctor::fuzz::provider_reply(bytes));
