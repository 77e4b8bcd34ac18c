//! The plots of `docs/performance.md`, as SVG.

use anyhow::{Context, Result};
use flow_harness::{Figure, Goal};
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

const FONT: (&str, u32) = ("sans-serif", 15);
const WIDTH: u32 = 900;
const GRID: RGBColor = RGBColor(228, 228, 228);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(90, 90, 90),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

fn svg(height: u32, draw: impl FnOnce(&Area<'_>) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        area.fill(&WHITE)?;
        draw(&area)?;
        area.present()?;
    }
    Ok(svg)
}

/// A line for each workload, with a dot for each set-up and a tick at each Must.
pub fn ratios(figures: &[Figure]) -> Result<String> {
    const LINE_HEIGHT: u32 = 18;
    const LABEL_WIDTH: u32 = 470;
    const LEGEND_HEIGHT: u32 = 30;
    const AXIS_HEIGHT: u32 = 45;

    let compared: Vec<_> = figures.iter().filter(|it| it.ratio().is_some()).cloned().collect();
    let workloads = Figure::by_workload(&compared);
    let setups: Vec<_> = compared.iter().map(|figure| figure.on.as_str()).unique().collect();
    let exponents = compared.iter().filter_map(Figure::ratio).map(f64::log2);
    let (least, most) = exponents.fold((-1.0, 3.0), |(a, b), it| (it.min(a), it.max(b)));
    let lines = workloads.len() as f64;

    svg(LEGEND_HEIGHT + LINE_HEIGHT * (workloads.len() as u32 + 1) + AXIS_HEIGHT, |area| {
        let (legend, area) = area.split_vertically(LEGEND_HEIGHT);
        let mut chart = ChartBuilder::on(&area)
            .margin_left(LABEL_WIDTH)
            .margin_right(20)
            .x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(least - 0.2..most + 0.2, lines..-1.0)?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .max_light_lines(0)
            .bold_line_style(GRID)
            .x_labels((most - least) as usize + 3)
            .x_label_formatter(&|&exponent| match exponent {
                _ if exponent.fract() != 0.0 => String::new(),
                _ if exponent < 0.0 => format!("1/{}", (-exponent).exp2()),
                _ => format!("{}x", exponent.exp2()),
            })
            .x_desc("The other's time over flow's: flow is faster to the right")
            .label_style(FONT)
            .draw()?;

        let to_left = TextStyle::from(FONT).pos(Pos::new(HPos::Right, VPos::Center));
        for (line, figures) in workloads.iter().enumerate() {
            let (y, first) = (line as f64, figures[0]);
            let peer = &first.peer.as_ref().context("a ratio has a peer")?.0;
            let label = Text::new(format!("{}  ·  {peer}", first.name), (-8, 0), &to_left);
            chart.draw_series(LineSeries::new([(least - 0.2, y), (most + 0.2, y)], GRID))?;
            let (left, top) = chart.backend_coord(&(least - 0.2, y));
            area.draw(&(EmptyElement::at((left, top - LEGEND_HEIGHT as i32)) + label))?;
            for figure in figures {
                let place = setups.iter().position(|&on| on == figure.on).unwrap_or_default();
                let colour = COLOURS[place % COLOURS.len()];
                let dot = |ratio: f64| Circle::new((ratio.log2(), y), 4, colour.mix(0.85).filled());
                chart.draw_series(figure.ratio().map(dot))?;
                if let Some(Goal::Ratio(must)) = figure.must {
                    let tick = [(must.log2(), y - 0.45), (must.log2(), y + 0.45)];
                    chart.draw_series(LineSeries::new(tick, colour.stroke_width(2)))?;
                }
            }
        }
        chart.draw_series(LineSeries::new([(0.0, -1.0), (0.0, lines)], BLACK))?;

        let to_right = TextStyle::from(FONT).pos(Pos::new(HPos::Left, VPos::Center));
        let key = |place: usize| {
            EmptyElement::at((WIDTH as i32 - 85 * (setups.len() + 1 - place) as i32, 18))
        };
        let name = |name: &str| Text::new(name.to_owned(), (10, 0), &to_right);
        for (place, (setup, colour)) in setups.iter().zip(COLOURS.iter().cycle()).enumerate() {
            legend.draw(&(key(place) + Circle::new((0, 0), 4, colour.filled()) + name(setup)))?;
        }
        let tick = PathElement::new([(0, -8), (0, 8)], COLOURS[6].stroke_width(2));
        Ok(legend.draw(&(key(setups.len()) + tick + name("Must")))?)
    })
}

/// Three panels, each with a line for callers who await and one for those who do not.
pub fn window(figures: &[Figure]) -> Result<String> {
    let panels = [
        ("writes", "Writes a second"),
        ("writes a query", "Writes a query"),
        ("p99", "p99 until the commit, ms"),
    ];
    let windows: Vec<_> = figures.iter().map(|figure| figure.on.as_str()).unique().collect();
    svg(320, |area| {
        for (area, (measure, title)) in area.split_evenly((1, panels.len())).iter().zip(panels) {
            let suffix = format!(": {measure}");
            let shown: Vec<_> =
                figures.iter().filter(|it| it.name.ends_with(&suffix)).cloned().collect();
            let values = shown.iter().map(|figure| figure.ours.median.log10());
            let (least, most) = values.minmax().into_option().context("nothing to plot")?;
            let decades = 10_f64.powf(least.floor() - 0.1)..10_f64.powf(most.ceil() + 0.1);
            let mut chart = ChartBuilder::on(area)
                .caption(title, (FONT.0, 18))
                .margin(10)
                .margin_right(20)
                .x_label_area_size(42)
                .y_label_area_size(58)
                .build_cartesian_2d(0..windows.len() - 1, decades.log_scale())?;
            chart
                .configure_mesh()
                .max_light_lines(0)
                .bold_line_style(GRID)
                .y_labels(6)
                .x_label_formatter(&|&place| windows[place].trim_end_matches(" ms").to_owned())
                .y_label_formatter(&|&value| format!("{}", value as f32))
                .x_desc("flush_age, ms")
                .label_style(FONT)
                .draw()?;
            for (line, colour) in Figure::by_workload(&shown).into_iter().zip(COLOURS) {
                let points = line.iter().map(|figure| figure.ours.median).enumerate();
                let style = colour.filled().stroke_width(2);
                chart
                    .draw_series(LineSeries::new(points, style).point_size(3))?
                    .label(line[0].name.trim_end_matches(&suffix))
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
            }
            if measure == panels[0].0 {
                let mut legend = chart.configure_series_labels();
                legend.position(SeriesLabelPosition::UpperRight).label_font(FONT).draw()?;
            }
        }
        Ok(())
    })
}
