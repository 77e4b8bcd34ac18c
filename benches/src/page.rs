//! Rewrites the figures in `docs/performance.md`, and leaves its prose alone.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use flow_harness::{Figure, Unit, grid, table};

use crate::groups::Group;
use crate::plots;

fn docs() -> PathBuf {
    crate::folder().join("../docs")
}

pub fn save(groups: &[Group], figures: &[Figure]) -> Result<()> {
    let path = docs().join("performance.md");
    let mut page = fs::read_to_string(&path).context("cannot read docs/performance.md")?;
    let machine = machine()?;
    for &group in groups {
        let name = group.name();
        let figures: Vec<_> = figures.iter().filter(|it| it.group == name).cloned().collect();
        let parts = section(group, figures)?.into_iter().filter(|part| !part.is_empty());
        let caption = format!("`cargo xtask bench {name}` on {machine}.\n");
        let section = parts.chain([caption]).collect::<Vec<_>>().join("\n");
        page = replace(&page, &name, &section)?;
    }
    fs::write(path, page)?;
    eprintln!("Saved to docs/performance.md.");
    Ok(())
}

/// The paragraphs of one group.
fn section(group: Group, figures: Vec<Figure>) -> Result<Vec<String>> {
    let plot = |description: &str, svg: String| {
        let file = format!("plots/{}.svg", group.name());
        fs::create_dir_all(docs().join("plots"))?;
        fs::write(docs().join(&file), svg)?;
        anyhow::Ok(format!("![{description}]({file})\n"))
    };
    let split = |figures: Vec<Figure>, is_first: fn(&Figure) -> bool| -> (Vec<_>, Vec<_>) {
        figures.into_iter().partition(is_first)
    };
    Ok(match group {
        Group::Pool | Group::Dedup | Group::Batch => {
            let (timed, others) = split(figures, |it| it.unit == Unit::Nanos && !it.on.is_empty());
            let plot = plot("The ratio of each row", plots::ratios(&timed)?)?;
            let (targets, breadth) = split(timed, |it| it.must.is_some());
            let summary =
                "<summary>The rows without a target: flow's time, and the ratio</summary>";
            let breadth = format!("<details>\n{summary}\n\n{}\n</details>\n", grid(&breadth));
            vec![table(&targets), plot, breadth, table(&others)]
        }
        Group::Memory => {
            let (entries, others) = split(figures, |it| it.on.is_empty());
            vec![grid(&others), table(&entries)]
        }
        Group::Db => vec![table(&figures)],
        Group::Window => {
            let plot = plot("Throughput and latency against the window", plots::window(&figures)?)?;
            vec![plot, grid(&figures)]
        }
        Group::Loss | Group::Flood | Group::Soak => vec![grid(&figures)],
    })
}

/// Puts `section` between the page's two comments for `group`.
fn replace(page: &str, group: &str, section: &str) -> Result<String> {
    let (open, close) = (format!("<!-- {group} -->"), format!("<!-- /{group} -->"));
    let parts =
        page.split_once(&open).and_then(|(head, rest)| Some((head, rest.split_once(&close)?.1)));
    let (head, tail) = parts.with_context(|| format!("the page has no {open} before a {close}"))?;
    Ok(format!("{head}{open}\n\n{section}\n{close}{tail}"))
}

fn machine() -> Result<String> {
    let cpu_info = fs::read_to_string("/proc/cpuinfo").context("cannot read /proc/cpuinfo")?;
    let model = cpu_info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let cores = std::thread::available_parallelism()?;
    let compiler = String::from_utf8(Command::new("rustc").arg("--version").output()?.stdout)?;
    let version = compiler.split_whitespace().nth(1).context("rustc gave no version")?;
    Ok(format!("{cores} cores of {model}, with Rust {version}"))
}

#[cfg(test)]
mod tests {
    use super::replace;

    #[test]
    fn only_the_named_section_changes() {
        let page = "a <!-- db -->old<!-- /db --> b <!-- pool -->kept<!-- /pool -->";
        let expected = "a <!-- db -->\n\nnew\n\n<!-- /db --> b <!-- pool -->kept<!-- /pool -->";
        assert_eq!(replace(page, "db", "new\n").unwrap(), expected);
        assert!(replace(page, "window", "new\n").is_err());
    }
}
