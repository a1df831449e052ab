#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| streamlog_fuzz::decoders::messages(input));
