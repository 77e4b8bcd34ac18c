//! The program with a `Runtime` of its own.

use std::process::Command;

use crate::process::Process;

#[test]
fn all_three_primitives_run_on_the_futures_thread_pool() {
    let mut program = Process::start(&mut Command::new(env!("CARGO_BIN_EXE_third-executor")));
    let output = program.wait().success();
    let sums = output.lines().filter_map(|line| line.split_once(" sums to "));
    assert_eq!(sums.map(|(_, sum)| sum.parse::<u64>().unwrap()).sum::<u64>(), 30 * 285);
    assert!(output.ends_with("10 loads, 300 items written\n"), "{output}");
}
