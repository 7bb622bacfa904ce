//! Bytes that are no cubin, and cubins that are damaged.

use needs::needs;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use symbolize::{Cubin, CubinError, function_names};

use crate::oracle::section;
use crate::tools::Fixture;

#[test]
fn other_files_are_named_with_their_fix() {
    let program = std::fs::read(std::env::current_exe().unwrap()).unwrap();
    let cases: [(&[u8], &str, &str); 6] = [
        (b"", "empty", "nvcc -cubin"),
        (b"\x50\xed\x55\xba\x01\x00\x10\x00", "fatbin", "cuobjdump -xelf"),
        (b"// Generated\n\n.version 8.0\n.target sm_90\n", "PTX", "ptxas"),
        (&program, "host program", "cuobjdump -xelf"),
        (b"\x89PNG\r\n\x1a\n....", r"\x89PNG\r\n", "nvcc -cubin"),
        (b"\x7fELF\x02", "cut short", "again"),
    ];
    for (bytes, kind, fix) in cases {
        let error = Cubin::parse(bytes).unwrap_err();
        assert!(error.to_string().contains(kind) && error.to_string().contains(fix), "{error}");
        assert_eq!(function_names(bytes), Err(error));
    }
}

#[needs(cuda)]
#[test]
fn a_cut_cubin_is_reported_as_cut() {
    let fixture = Fixture::load("softmax.sm_90");
    for kept in [4, 63, 64, 1000, section(&fixture.bytes, ".text.softmax").unwrap().end] {
        let error = Cubin::parse(&fixture.bytes[..kept]).unwrap_err();
        assert!(matches!(error, CubinError::Truncated { length, .. } if length == kept as u64), "{error}");
    }
}

#[needs(cuda)]
#[test]
fn a_damaged_line_table_keeps_the_symbols_and_says_why() {
    let Fixture { mut bytes, .. } = Fixture::load("softmax.sm_90");
    let dwarf_version = section(&bytes, ".debug_line").unwrap().start + 4;
    bytes[dwarf_version] = 77;
    let cubin = Cubin::parse(&bytes).unwrap();
    assert_eq!(cubin.locate(cubin.function("softmax").unwrap(), 0), None);
    let problem = cubin.line_table_problem().unwrap();
    assert!(problem.contains("version") && problem.contains("77"), "{problem}");
}

/// Whatever is accepted must answer every question, and only with offsets inside a function.
fn exercise(bytes: &[u8]) -> Result<(), TestCaseError> {
    let Ok(cubin) = Cubin::parse(bytes) else { return Ok(()) };
    let lines = cubin.source_lines();
    for function in cubin.functions() {
        prop_assert!(function.size <= bytes.len() as u64);
        for pc in [0, 0x10, 0xd0, 0x200, function.size / 2, u64::MAX] {
            let resolved = cubin.resolve("", function.symbol_index, pc);
            prop_assert!(resolved.is_none_or(|(function, pc)| pc < function.size));
            for place in cubin.locate(function, pc).into_iter().chain(cubin.inlined_at(function, pc)) {
                prop_assert!(place.line == 0 || lines[place.file].contains(&place.line));
            }
        }
    }
    Ok(())
}

#[needs(cuda, cpp)]
#[test]
fn mutated_cubins_never_panic() {
    for name in ["softmax.sm_80", "inlining.sm_120", "linked.sm_80"] {
        let Fixture { bytes, .. } = Fixture::load(name);
        // Changes to machine code would test nothing, so they go to the parts that are read.
        let section_headers = u64::from_le_bytes(bytes[40..48].try_into().unwrap()) as usize..bytes.len();
        let tables = [".symtab", ".strtab", ".debug_line", ".rel.debug_line", ".rela.debug_line"];
        let mut targets = vec![0..64, section_headers];
        targets.extend(tables.iter().filter_map(|table| section(&bytes, table)));

        let value = prop_oneof![any::<u8>(), Just(0), Just(0xff)];
        let mutations = prop::collection::vec((any::<Index>(), any::<Index>(), value, 1..9usize), 1..5);
        let config =
            Config { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&mutations, |mutations| {
            let mut mutated = bytes.clone();
            for (target, place, value, length) in mutations {
                let target = target.get(&targets);
                let start = target.start + place.index(target.len());
                mutated[start..target.end.min(start + length)].fill(value);
            }
            exercise(&mutated)
        });
        outcome.unwrap_or_else(|failure| panic!("{name}: {failure}"));
    }
}
