#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| drop(tombolo_api::standalone::load(input, None)));
