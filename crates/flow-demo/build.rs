//! Lists the project's Markdown files, so that `lib.rs` can make doctests of their Rust snippets.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() {
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap());
    let root = package.ancestors().nth(2).unwrap();
    let mut pages = vec![root.join("README.md")];
    pages.extend(entries(&root.join("crates")).map(|dir| dir.join("README.md")));
    pages
        .extend(entries(&root.join("docs")).filter(|path| path.extension() == Some("md".as_ref())));

    let mut modules = String::new();
    for page in pages.iter().filter(|page| page.exists()) {
        let name = page.strip_prefix(root).unwrap().to_string_lossy().to_lowercase();
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        writeln!(modules, "#[doc = include_str!({page:?})] mod {name} {{}}").unwrap();
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap()).join("pages.rs"), modules).unwrap();

    // Tests are debug builds. Editing a page should not rebuild the demo and the benchmarks.
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("PROFILE").unwrap() == "debug" {
        println!("cargo::rerun-if-changed={}", root.join("crates").display());
        println!("cargo::rerun-if-changed={}", root.join("docs").display());
    }
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path())
}
