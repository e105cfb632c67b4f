//! Carries the detections of the other ranks to rank 0, which scores them.
//!
//! A rank sends only when it is asked to, and into one buffer, so no messages pile up.

use crate::collective::World;
use crate::detect::{Candidate, Detections};
use crate::error::{Error, Result};
use crate::loader::LoaderWarning;
use crate::os;
use bytemuck::{cast, cast_slice, cast_slice_mut};

/// A tag and its values. A message is a header, and then entries or text.
type Entry = [u32; 5];
const ENTRIES: usize = 1 << 14;

/// The tags of entries: a box's scores come before it, and an image's boxes before it.
const SCORE: u32 = 0;
const BOX: u32 = 1;
const IMAGE: u32 = 2;

/// The tags of headers. After the first three, the same rank has more to say.
const ENTRIES_SO_FAR: u32 = 0;
const WARNING: u32 = 1;
const UNREADABLE: u32 = 2;
const END_OF_TURN: u32 = 3;
const FINISHED: u32 = 4;
const STOPPED: u32 = 5;
const FAILED: u32 = 6;

/// A rank's end of the relay.
pub struct Sender {
    message: Vec<Entry>,
    /// Rank 0 has given up on this evaluation.
    pub is_refused: bool,
}

/// Rank 0's end.
pub struct Receiver {
    message: Vec<Entry>,
    detections: Detections,
    scores: Vec<f32>,
    /// The ranks that have not yet finished.
    active: Vec<usize>,
    /// A rank was asked to stop before it had finished.
    pub was_stopped: bool,
}

pub enum Received<'a> {
    Image(usize, &'a Detections),
    Problem(LoaderWarning),
}

impl Sender {
    pub const BYTES: usize = ENTRIES * size_of::<Entry>();

    pub fn new() -> Self {
        Self { message: crate::detect::resident(ENTRIES), is_refused: false }
    }

    pub fn begin(&mut self) {
        self.message.clear();
        self.message.push(Entry::default());
        self.is_refused = false;
    }

    /// Boxes without scores are left out, since they count for nothing.
    pub fn add(&mut self, world: &World, image: usize, detections: &Detections) -> Result<()> {
        for detection in detections.iter().filter(|found| found.classes().next().is_some()) {
            for (class, score) in detection.classes() {
                self.push(world, [SCORE, class as u32, score.to_bits(), 0, 0])?;
            }
            let [x, y, w, h] = cast(detection.rect);
            self.push(world, [BOX, x, y, w, h])?;
        }
        self.push(world, [IMAGE, image as u32, 0, 0, 0])
    }

    pub fn report(&mut self, world: &World, problem: &LoaderWarning) -> Result<()> {
        if let Some(path) = &problem.unreadable {
            self.send_text(world, UNREADABLE, os::path_bytes(path))?;
        }
        self.send_text(world, WARNING, problem.warning.to_string().as_bytes())
    }

    /// Lets rank 0 go on to the next rank.
    pub fn end_turn(&mut self, world: &World) -> Result<()> {
        self.send(world, END_OF_TURN, 0)
    }

    /// `outcome` is whether all of the rank's share was detected.
    pub fn end(&mut self, world: &World, outcome: Result<bool>) -> Result<()> {
        match outcome {
            Ok(is_whole) => self.send(world, if is_whole { FINISHED } else { STOPPED }, 0),
            Err(error) => self.send_text(world, FAILED, error.to_string().as_bytes()),
        }
    }

    fn push(&mut self, world: &World, entry: Entry) -> Result<()> {
        if self.message.len() == ENTRIES {
            self.send(world, ENTRIES_SO_FAR, 0)?;
        }
        self.message.push(entry);
        Ok(())
    }

    fn send_text(&mut self, world: &World, tag: u32, text: &[u8]) -> Result<()> {
        self.send(world, ENTRIES_SO_FAR, 0)?;
        let length = text.len().min(Self::BYTES - size_of::<Entry>());
        self.message.resize(1 + length.div_ceil(size_of::<Entry>()), Entry::default());
        cast_slice_mut(&mut self.message[1..])[..length].copy_from_slice(&text[..length]);
        self.send(world, tag, length)
    }

    fn send(&mut self, world: &World, tag: u32, text_bytes: usize) -> Result<()> {
        if !self.is_refused {
            let mut is_wanted = [0];
            world.receive(0, &mut is_wanted)?;
            self.is_refused = is_wanted == [0];
        }
        if !self.is_refused {
            self.message[0] = [tag, text_bytes as u32, 0, 0, 0];
            world.send(0, cast_slice(&self.message));
        }
        self.message.truncate(1);
        Ok(())
    }
}

impl Receiver {
    pub const fn bytes(classes: usize, most_boxes: usize) -> usize {
        Sender::BYTES + Detections::bytes(classes, most_boxes) + classes * size_of::<f32>()
    }

    pub fn new(classes: usize, most_boxes: usize) -> Self {
        let mut message = crate::detect::resident(ENTRIES);
        message.resize(ENTRIES, Entry::default());
        let (detections, scores) = (Detections::new(classes, most_boxes), vec![0.0; classes]);
        Self { message, detections, scores, active: Vec::new(), was_stopped: false }
    }

    pub fn begin(&mut self, world: &World) {
        self.active.clear();
        self.active.extend(1..world.ranks());
        self.detections.clear();
        self.scores.fill(0.0);
        self.was_stopped = false;
    }

    pub fn is_finished(&self) -> bool {
        self.active.is_empty()
    }

    /// Gives each rank that has not finished one turn.
    pub fn take_turns(
        &mut self,
        world: &World,
        visit: &mut dyn FnMut(Received<'_>) -> Result<()>,
    ) -> Result<()> {
        (0..self.active.len()).rev().try_for_each(|place| self.take_turn(world, place, visit))
    }

    /// Tells the ranks that have not finished to give up.
    pub fn end(&mut self, world: &World) {
        self.active.drain(..).for_each(|rank| world.send(rank, &[0]));
    }

    fn take_turn(
        &mut self,
        world: &World,
        place: usize,
        visit: &mut dyn FnMut(Received<'_>) -> Result<()>,
    ) -> Result<()> {
        let (rank, mut unreadable) = (self.active[place], None);
        loop {
            world.send(rank, &[1]);
            let entries = world.receive(rank, cast_slice_mut(&mut self.message))?;
            let [tag, length, ..] = self.message[0];
            if tag >= FINISHED {
                self.active.remove(place);
            }
            let text = &cast_slice(&self.message[1..])[..length as usize];
            let as_error = || Error::new(String::from_utf8_lossy(text));
            match tag {
                UNREADABLE => unreadable = Some(os::path_from_bytes(text).to_owned()),
                WARNING => {
                    let (warning, unreadable) = (as_error(), unreadable.take());
                    visit(Received::Problem(LoaderWarning { warning, unreadable }))?;
                }
                FAILED => return Err(Error::new(format!("on rank {rank}, {}", as_error()))),
                _ => self.unpack(entries / size_of::<Entry>(), visit)?,
            }
            if tag >= END_OF_TURN {
                self.was_stopped |= tag == STOPPED;
                return Ok(());
            }
        }
    }

    fn unpack(
        &mut self,
        entries: usize,
        visit: &mut dyn FnMut(Received<'_>) -> Result<()>,
    ) -> Result<()> {
        for &[tag, values @ ..] in &self.message[1..entries] {
            match tag {
                SCORE => self.scores[values[0] as usize] = f32::from_bits(values[1]),
                BOX => {
                    let candidate = Candidate { rect: cast(values), ..Candidate::default() };
                    self.detections.push(candidate, &self.scores);
                    self.scores.fill(0.0);
                }
                _ => {
                    visit(Received::Image(values[0] as usize, &self.detections))?;
                    self.detections.clear();
                }
            }
        }
        Ok(())
    }
}
