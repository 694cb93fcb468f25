//! Line charts as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

/// From the Okabe-Ito palette, which stays distinct under colour blindness.
const COLOURS: [RGBColor; 5] =
    [RGBColor(213, 94, 0), RGBColor(0, 114, 178), RGBColor(204, 121, 167), RGBColor(0, 158, 115), RGBColor(0, 0, 0)];
/// A run that never ends would squeeze the others into a corner.
const MAX_X: f64 = 300.0;

pub struct Curve {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy)]
pub enum Scale {
    Linear,
    /// Shows the tail of a run, where the protocols differ. Values below 1 are drawn as 1.
    Logarithmic,
}

impl Scale {
    fn height_of(self, value: f64) -> f64 {
        match self {
            Self::Linear => value,
            Self::Logarithmic => value.max(1.0).log10(),
        }
    }

    fn value_at(self, height: f64) -> f64 {
        match self {
            Self::Linear => height,
            Self::Logarithmic => 10f64.powf(height),
        }
    }
}

pub struct Chart {
    pub x: &'static str,
    pub y: &'static str,
    pub scale: Scale,
    pub curves: Vec<Curve>,
}

impl Curve {
    fn visible(&self, scale: Scale) -> impl Iterator<Item = (f64, f64)> {
        self.points.iter().filter(|(x, _)| *x <= MAX_X).map(move |(x, y)| (*x, scale.height_of(*y)))
    }
}

impl Chart {
    pub fn draw(&self, file: &Path) -> Result<()> {
        let points = self.curves.iter().flat_map(|curve| curve.visible(self.scale));
        let (width, height) = points.fold((1.0, 1.0), |(width, height), (x, y)| (x.max(width), y.max(height)));
        let area = SVGBackend::new(file, (720, 400)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(75)
            .build_cartesian_2d(0.0..width, 0.0..height * 1.3)?;
        let (font, whole) = (("sans-serif", 16), |value: &f64| format!("{value:.0}"));
        chart
            .configure_mesh()
            .max_light_lines(0)
            .label_style(font)
            .x_label_formatter(&whole)
            .y_labels(7)
            .y_label_formatter(&|height| whole(&self.scale.value_at(*height)))
            .x_desc(self.x)
            .y_desc(self.y)
            .draw()?;
        for (curve, colour) in self.curves.iter().zip(COLOURS.iter().cycle()) {
            let style = colour.stroke_width(2);
            let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style);
            chart.draw_series(LineSeries::new(curve.visible(self.scale), style))?.label(&curve.name).legend(key);
        }
        // Linear charts here rise and logarithmic ones fall, which leaves these places empty.
        let place = match self.scale {
            Scale::Linear => SeriesLabelPosition::UpperLeft,
            Scale::Logarithmic => SeriesLabelPosition::UpperRight,
        };
        let mut legend = chart.configure_series_labels();
        legend.position(place).label_font(font).background_style(WHITE).border_style(BLACK);
        legend.draw()?;
        Ok(area.present()?)
    }
}
