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
const GREY: RGBColor = RGBColor(100, 100, 100);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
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
    const PEER_COLUMN: i32 = 290;
    const LABEL_WIDTH: u32 = 490;
    const LEGEND_HEIGHT: u32 = 30;
    const AXIS_HEIGHT: u32 = 45;

    let compared: Vec<_> = figures.iter().filter(|it| it.ratio().is_some()).cloned().collect();
    let workloads = Figure::by_workload(&compared);
    let setups = Figure::places(&compared);
    let exponents = compared.iter().filter_map(Figure::ratio).map(f64::log2);
    let (least, most) = exponents.fold((-1.0, 3.0), |(a, b), it| (it.min(a), it.max(b)));
    let lines = workloads.len() as f64;

    svg(LEGEND_HEIGHT + LINE_HEIGHT * (workloads.len() as u32 + 1) + AXIS_HEIGHT, |area| {
        let mut chart = ChartBuilder::on(area)
            .margin_top(LEGEND_HEIGHT)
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

        let style = TextStyle::from(FONT).pos(Pos::new(HPos::Left, VPos::Center));
        let labels = |top, workload: &str, peer: &str| {
            area.draw_text(workload, &style, (10, top))?;
            area.draw_text(peer, &style.color(&GREY), (PEER_COLUMN, top))
        };
        for (line, figures) in workloads.iter().enumerate() {
            let (y, first) = (line as f64, figures[0]);
            let peer = &first.peer.as_ref().context("a ratio has a peer")?.0;
            labels(chart.backend_coord(&(0.0, y)).1, &first.name, peer)?;
            chart.draw_series(LineSeries::new([(least - 0.2, y), (most + 0.2, y)], GRID))?;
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

        let key = |place: usize| {
            EmptyElement::at((WIDTH as i32 - 85 * (setups.len() + 1 - place) as i32, 18))
        };
        let name = |name: &str| Text::new(name.to_owned(), (10, 0), &style);
        for (place, (setup, colour)) in setups.iter().zip(COLOURS.iter().cycle()).enumerate() {
            area.draw(&(key(place) + Circle::new((0, 0), 4, colour.filled()) + name(setup)))?;
        }
        let tick = PathElement::new([(0, -8), (0, 8)], GREY.stroke_width(2));
        Ok(area.draw(&(key(setups.len()) + tick + name("Must")))?)
    })
}

/// Three panels, each with a line for callers who await and one for those who do not.
pub fn window(figures: &[Figure]) -> Result<String> {
    let panels = [
        ("writes", "Writes a second"),
        ("writes a query", "Writes a query"),
        ("p99", "p99 until the commit, ms"),
    ];
    let windows = Figure::places(figures);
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
                .max_light_lines(1) // With none, plotters never finishes an integer axis.
                .light_line_style(GRID)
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
                legend.position(SeriesLabelPosition::LowerLeft).label_font(FONT).draw()?;
            }
        }
        Ok(())
    })
}
