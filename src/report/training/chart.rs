//! `chart.png`: the average loss and the mAP over the iterations, laid out as Darknet's is.

use super::console::format_g;
use crate::error::{Error, Result};
use crate::geometry::Size;
use crate::image::{Colour, Header, Picture, text_width};
use crate::train::{History, Point};
use std::path::Path;

const PICTURE_SIDE: i32 = 1000;
const SIZE: Size = Size::new(PICTURE_SIDE as usize, PICTURE_SIDE as usize);
/// The plot's position and size are Darknet's, so either program can continue the other's chart.
const LEFT: i32 = 60;
const BOTTOM: i32 = 940;
const PLOT_SIDE: i32 = 940;
const FONT_SIZE: i32 = 16;

const WHITE: Colour = [255; 3];
const BLACK: Colour = [0; 3];
const FINE_GRID: Colour = [236; 3];
const GRID: Colour = [170; 3];
const BLUE: Colour = [20, 70, 220];
const RED: Colour = [215, 30, 30];
const GREEN: Colour = [0, 130, 60];

pub struct Chart {
    picture: Picture,
    /// Whether the picture is an earlier chart, which is drawn on and never cleared.
    is_inherited: bool,
    iterations: u64,
    max_loss: f32,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Caption {
    pub iteration: u64,
    pub hours_left: f64,
}

impl Chart {
    pub const BYTES: usize = SIZE.area() * 3;

    pub fn new(iterations: u64, max_loss: f32) -> Self {
        let picture = Picture::new(SIZE, 3, 255);
        Self { picture, is_inherited: false, iterations, max_loss }
    }

    /// A chart that is drawn on top of an earlier one, such as that of a resumed Darknet run.
    pub fn inheriting(path: &Path, iterations: u64, max_loss: f32) -> Result<Self> {
        if Header::read(path)?.size() != SIZE {
            return Err(
                Error::new("a chart has 1000 x 1000 pixels, and this has not").in_file(path)
            );
        }
        let picture = Picture::open(path, 3)?.0;
        Ok(Self { picture, is_inherited: true, iterations, max_loss })
    }

    pub fn draw(&mut self, history: &History, caption: Caption) -> &Picture {
        if !self.is_inherited {
            self.picture.data_mut().fill(255);
            self.draw_axes();
        }
        for &point in history.losses.points() {
            self.picture.disc(self.to_pixel(point, self.max_loss), 1, BLUE);
        }
        self.draw_maps(history.map.curve.points(), RED);
        self.draw_maps(history.map50_95.curve.points(), GREEN);
        self.draw_caption(history, caption);
        &self.picture
    }

    fn to_pixel(&self, point: Point, top_value: f32) -> (i32, i32) {
        let offset =
            |share: f32| ((share * PLOT_SIDE as f32).round() as i32).clamp(0, PLOT_SIDE - 1);
        let progress = point.iteration / self.iterations as f32;
        (LEFT + offset(progress), BOTTOM - offset(point.value / top_value))
    }

    fn draw_axes(&mut self) {
        for (lines, colour) in [(50, FINE_GRID), (10, GRID)] {
            for offset in (0..=lines).map(|line| (line * PLOT_SIDE / lines).min(PLOT_SIDE - 1)) {
                self.picture.fill((LEFT, BOTTOM - offset), (PICTURE_SIDE, BOTTOM - offset), colour);
                self.picture.fill((LEFT + offset, 0), (LEFT + offset, BOTTOM), colour);
            }
        }
        for tenth in 0..=10 {
            let (offset, share) = (tenth * PLOT_SIDE / 10, tenth as f32 / 10.0);
            let y = (BOTTOM - offset - FONT_SIZE / 2).max(0);
            let loss = format_g(self.max_loss * share);
            self.draw_label((LEFT - 6 - width(&loss), y), &loss, BLUE);
            let iteration = (self.iterations * tenth as u64 / 10).to_string();
            self.draw_label((LEFT + offset - width(&iteration) / 2, BOTTOM + 4), &iteration, BLACK);
        }
    }

    /// Draws a mAP curve, and labels its best and its latest point.
    fn draw_maps(&mut self, maps: &[Point], colour: Colour) {
        for pair in maps.windows(2) {
            self.picture.line(self.to_pixel(pair[0], 1.0), self.to_pixel(pair[1], 1.0), 2, colour);
        }
        for &point in maps {
            self.picture.disc(self.to_pixel(point, 1.0), 3, colour);
        }
        let best = maps.iter().max_by(|a, b| a.value.total_cmp(&b.value));
        let latest = maps.last().filter(|&latest| Some(latest) != best && !self.is_inherited);
        for (point, rise) in [(best, FONT_SIZE + 8), (latest, -8)] {
            let Some(&point) = point else { continue };
            let ((x, y), text) =
                (self.to_pixel(point, 1.0), format!("{:.1}%", point.value * 100.0));
            let y = if y < rise { y + 8 } else { (y - rise).min(BOTTOM - FONT_SIZE) };
            self.draw_label((x - width(&text) / 2, y), &text, colour);
        }
    }

    fn draw_caption(&mut self, history: &History, caption: Caption) {
        let Caption { iteration, hours_left } = caption;
        let loss = history.average_loss.unwrap_or(0.0);
        let text = format!(
            "current avg loss = {loss:.4}    iteration = {iteration}    \
             approx. time left = {hours_left:.2} hours"
        );
        self.picture.fill((0, BOTTOM + FONT_SIZE + 5), (PICTURE_SIDE, PICTURE_SIDE), WHITE);
        let y = PICTURE_SIDE - FONT_SIZE - 12;
        self.draw_label((LEFT, y), &text, BLACK);
        let mut loss_x = PICTURE_SIDE - 190;
        if !history.map50_95.curve.points().is_empty() {
            self.draw_label((PICTURE_SIDE - 150 - width("mAP50-95"), y), "mAP50-95", GREEN);
            loss_x -= width("mAP50-95") + 14;
        }
        self.draw_label((loss_x, y), "loss", BLUE);
        self.draw_label((PICTURE_SIDE - 136, y), "mAP, 0 to 100%", RED);
    }

    /// Draws text on a white background, moved left if it would leave the picture.
    fn draw_label(&mut self, (x, y): (i32, i32), text: &str, colour: Colour) {
        let x = x.min(PICTURE_SIDE - width(text) - 2).max(0);
        self.picture.fill((x, y), (x + width(text), y + FONT_SIZE - 1), WHITE);
        self.picture.text((x, y), text, FONT_SIZE as usize, colour);
    }
}

fn width(text: &str) -> i32 {
    text_width(text, FONT_SIZE as usize) as i32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::Metric;

    fn colour_at(picture: &Picture, (x, y): (usize, usize)) -> &[u8] {
        &picture.data()[(y * SIZE.width + x) * 3..][..3]
    }

    #[test]
    fn points_lie_where_darknet_puts_them_also_on_an_inherited_chart() {
        let mut history = History::default();
        history.add_loss(500, 1000, 5.0);
        history.add_maps(100, 0.9, Some(0.6), Metric::Map);
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("chart.png");
        Chart::new(1000, 20.0).draw(&history, Caption::default()).save(&path, 0).unwrap();

        let mut later = History::default();
        later.add_loss(750, 1000, 10.0);
        let mut chart = Chart::inheriting(&path, 1000, 20.0).unwrap();
        let picture = chart.draw(&later, Caption::default());
        assert_eq!(colour_at(picture, (530, 705)), BLUE);
        assert_eq!(colour_at(picture, (154, 94)), RED);
        assert_eq!(colour_at(picture, (154, 376)), GREEN);
        assert_eq!(colour_at(picture, (765, 470)), BLUE);
    }
}
