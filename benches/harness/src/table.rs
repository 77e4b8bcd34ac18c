//! Figures as Markdown, aligned so that it reads in a terminal too.

use anyhow::{Result, ensure};

use crate::{Figure, Goal, Options, Unit, Value};

struct Column {
    title: &'static str,
    is_numeric: bool,
    cell: fn(&Figure) -> Option<String>,
}

const fn text(title: &'static str, cell: fn(&Figure) -> Option<String>) -> Column {
    Column { title, is_numeric: false, cell }
}

const fn numeric(title: &'static str, cell: fn(&Figure) -> Option<String>) -> Column {
    Column { title, is_numeric: true, cell }
}

const COLUMNS: [Column; 10] = [
    text("Group", |f| Some(f.group.clone())),
    text("Workload", |f| Some(f.name.clone())),
    text("On", |f| Some(f.on.clone())),
    numeric("flow", |f| Some(value(f.ours, f.unit))),
    text("Compared with", |f| Some(f.peer.as_ref()?.0.clone())),
    numeric("Its result", |f| Some(value(f.peer.as_ref()?.1, f.unit))),
    numeric("Ratio", |f| Some(format!("{:.2}x", f.ratio()?))),
    numeric("Must", |f| Some(goal(f.must?, f.unit))),
    numeric("Aim", |f| Some(goal(f.aim?, f.unit))),
    text("Met", verdict),
];

/// A line for each figure.
pub fn table(figures: &[Figure]) -> String {
    let is_one_group = figures.iter().all(|figure| figure.group == figures[0].group);
    markdown(
        COLUMNS[usize::from(is_one_group)..].iter().map(|column| {
            (column.title, column.is_numeric, figures.iter().map(column.cell).collect())
        }),
    )
}

/// A line for each workload and a column for each place where it ran, without the spreads. Bold
/// marks a figure that is behind its peer's, or that misses its target.
pub fn grid(figures: &[Figure]) -> String {
    let workloads = Figure::by_workload(figures);
    let labels =
        |label: fn(&Figure) -> Option<String>| workloads.iter().map(|row| label(row[0])).collect();
    let mut columns = vec![
        ("Workload", false, labels(|f| Some(f.name.clone()))),
        ("Compared with", false, labels(|f| Some(f.peer.as_ref()?.0.clone()))),
    ];
    for on in Figure::places(figures) {
        let cells =
            workloads.iter().map(|row| row.iter().find(|f| f.on == on).map(|f| grid_cell(f)));
        columns.push((on, true, cells.collect()));
    }
    columns.push(("Must", true, labels(|f| Some(goal(f.must?, f.unit)))));
    markdown(columns)
}

fn grid_cell(figure: &Figure) -> String {
    let ratio = figure.ratio().map(|ratio| format!(", {ratio:.2}x")).unwrap_or_default();
    let cell = amount(figure.ours.median, figure.unit) + &ratio;
    let is_behind = figure.ratio().is_some_and(|ratio| ratio < 0.995);
    if is_behind || figure.is_missed() { format!("**{cell}**") } else { cell }
}

/// Lays out `(title, is_numeric, cells)`, without the columns that would be empty.
fn markdown<'a>(columns: impl IntoIterator<Item = (&'a str, bool, Vec<Option<String>>)>) -> String {
    let mut lines = Vec::new();
    for (title, is_numeric, cells) in columns {
        let mut cells: Vec<_> = cells.into_iter().map(Option::unwrap_or_default).collect();
        let Some(widest @ 1..) = cells.iter().map(|cell| cell.chars().count()).max() else {
            continue;
        };
        let width = widest.max(title.len());
        let rule = "-".repeat(width - 1) + if is_numeric { ":" } else { "-" };
        cells.splice(..0, [title.to_owned(), rule]);
        lines.resize(cells.len(), String::from("|"));
        for (line, cell) in lines.iter_mut().zip(cells) {
            *line += &match is_numeric {
                true => format!(" {cell:>width$} |"),
                false => format!(" {cell:<width$} |"),
            };
        }
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

/// The line under the table.
///
/// # Errors
///
/// If nothing was measured.
pub fn summary(figures: &[Figure], options: &Options) -> Result<String> {
    ensure!(!figures.is_empty(), "no row matches; `--list` names them");
    let targets = figures.iter().filter(|figure| figure.must.is_some()).count();
    let met = targets - figures.iter().filter(|figure| figure.is_missed()).count();
    Ok(match (options.quick, targets) {
        (true, _) => {
            "Every row checked its result. The figures of a quick run mean nothing.".into()
        }
        (false, 0) => "Every row checked its result.".into(),
        (false, _) => format!("Every row checked its result. {met} of {targets} targets are met."),
    })
}

fn verdict(figure: &Figure) -> Option<String> {
    let verdict = match (figure.reaches(figure.must?), figure.aim) {
        (false, _) => "NO",
        (true, Some(aim)) if figure.reaches(aim) => "yes, and aim",
        (true, _) => "yes",
    };
    Some(verdict.into())
}

fn goal(goal: Goal, unit: Unit) -> String {
    match goal {
        Goal::Ratio(ratio) => format!("{}x", (ratio * 100.0).round() / 100.0),
        Goal::AtLeast(least) => format!("≥ {}", amount(least, unit)),
        Goal::AtMost(most) => format!("≤ {}", amount(most, unit)),
    }
}

fn value(value: Value, unit: Unit) -> String {
    match value.spread {
        Some(spread) => format!("{} ±{:.0}%", amount(value.median, unit), spread * 100.0),
        None => amount(value.median, unit),
    }
}

fn amount(amount: f64, unit: Unit) -> String {
    let suffix = match unit {
        Unit::Nanos => " ns",
        Unit::Micros => " µs",
        Unit::Millis => " ms",
        Unit::Bytes => " B",
        Unit::PerSecond => "/s",
        Unit::Percent => "%",
        Unit::Cost | Unit::Count => "",
    };
    number(amount) + suffix
}

/// At least two significant digits, with commas between the thousands.
fn number(number: f64) -> String {
    match number {
        _ if number >= 999.5 => {
            let whole = number.round() as u64;
            format!("{},{:03}", self::number((whole / 1000) as f64), whole % 1000)
        }
        _ if number >= 100.0 || number.fract() == 0.0 => format!("{number:.0}"),
        _ if number >= 1.0 => format!("{number:.1}"),
        _ => format!("{number:.*}", (1.0 - number.abs().log10().floor()).max(0.0) as usize),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_leading_digits() {
        let shown = [0.0, 0.00123, 0.5, 7.25, 123.4, 999.7, 1_002_003.0].map(number);
        assert_eq!(shown, ["0", "0.0012", "0.50", "7.2", "123", "1,000", "1,002,003"]);
    }

    #[test]
    fn a_miss_is_shown_and_empty_columns_are_not() {
        let figure = Figure::new("idle", 20.0, Unit::Bytes).must(Goal::AtMost(16.0));
        let expected = "| Workload | flow |   Must | Met |\n\
                        | -------- | ---: | -----: | --- |\n\
                        | idle     | 20 B | ≤ 16 B | NO  |\n";
        assert_eq!(table(&[figure]), expected);
    }

    #[test]
    fn a_grid_has_a_column_for_each_set_up_and_marks_a_loss() {
        let figure = |on, ours| Figure::new("hit", ours, Unit::Nanos).on(on).peer("moka", 10.0);
        let expected = "| Workload | Compared with |           a |                b |\n\
                        | -------- | ------------- | ----------: | ---------------: |\n\
                        | hit      | moka          | 5 ns, 2.00x | **20 ns, 0.50x** |\n";
        assert_eq!(grid(&[figure("a", 5.0), figure("b", 20.0)]), expected);
    }
}
