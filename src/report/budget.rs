//! Prints a training run's memory budget, which has an `Account` for the host and for each GPU.

use crate::loader::Cache;
use crate::os::outln;
use crate::session::Blueprint;
use crate::session::budget::{Account, Budget, Bytes, Item};
use crate::train::Plan;
use serde_json::{Value, json};
use std::fmt::Write;

/// Incremented when a field is removed or changes its meaning.
const JSON_VERSION: u32 = 1;

/// An item's key in JSON, and its name in the table.
const fn key_and_label(item: Item) -> (&'static str, &'static str) {
    match item {
        Item::Parameters => ("parameters", "parameters"),
        Item::Optimiser => ("optimiser", "optimiser"),
        Item::Activations => ("activations", "activations"),
        Item::Workspace => ("workspace", "workspace"),
        Item::Evaluation => ("evaluation", "mAP pass"),
        Item::Index => ("index", "data index"),
        Item::Loader => ("loader", "loader"),
        Item::Cache => ("cache", "cache"),
        Item::Reports => ("reports", "chart"),
        Item::Overhead => ("overhead", "overhead (measured)"),
    }
}

pub fn print(plan: &Plan) {
    let (budget, choice) = (&plan.budget, &plan.choice);
    let (size, images) = plan.timetable.largest_batch_shape();
    outln!(
        "\nMemory for {} x {images} images of {} x {} on {}{}:",
        choice.subdivisions,
        size.width,
        size.height,
        plan.blueprints.iter().map(Blueprint::backend_name).collect::<Vec<_>>().join(" and "),
        if choice.recompute { ", recomputing activations" } else { "" },
    );
    print_row(budget, "", |account| account.name());
    for item in Item::ALL {
        print_row(budget, key_and_label(item).1, |account| match account.bytes_of(item) {
            0 => "-".to_owned(),
            bytes => Bytes(bytes).to_string(),
        });
    }
    print_row(budget, "peak", |account| Bytes(account.peak()).to_string());
    print_row(budget, "available", |account| Bytes(account.available.bytes).to_string());
    let cache = match &choice.cache {
        Cache::Off => "no cache".to_owned(),
        Cache::Ram { bytes } => {
            format!("{}% cached in memory", 100 * bytes / plan.loader.full_cache_bytes().max(1))
        }
        Cache::Disk { folder } => format!("a cache in {}", folder.display()),
    };
    outln!("Loader threads: {}; mini-batches held: {}; {cache}\n", choice.workers, choice.slots);
}

fn print_row(budget: &Budget, label: &str, cell: impl Fn(&Account) -> String) {
    let mut row = format!("  {label:<20}");
    budget.accounts().for_each(|account| _ = write!(row, "{:>15}", cell(account)));
    outln!("{row}");
}

pub fn print_measured(account: &Account, bytes: u64) {
    let (name, planned) = (account.name(), Bytes(account.peak()));
    outln!("Peak memory, {name}: {} measured, {planned} planned", Bytes(bytes));
}

pub fn to_json(plan: &Plan) -> Value {
    let (budget, choice) = (&plan.budget, &plan.choice);
    let (size, images) = plan.timetable.largest_batch_shape();
    json!({
        "version": JSON_VERSION,
        "fits": budget.fits(),
        "peak_host_bytes": budget.host.peak(),
        "peak_device_bytes": budget.devices.iter().map(Account::peak).collect::<Value>(),
        "batch": plan.timetable.batch,
        "subdivisions": choice.subdivisions,
        "mini_batch": images,
        "width": size.width,
        "height": size.height,
        "recompute": choice.recompute,
        "loader_threads": choice.workers,
        "loader_slots": choice.slots,
        "augments_on": if choice.tiles { "gpu" } else { "cpu" },
        "cache": match choice.cache {
            Cache::Off => "off",
            Cache::Ram { .. } => "ram",
            Cache::Disk { .. } => "disk",
        },
        "host": account_json(&budget.host),
        "devices": budget.devices.iter().map(account_json).collect::<Value>(),
    })
}

fn account_json(account: &Account) -> Value {
    let lines = Item::ALL.into_iter().map(|item| (key_and_label(item).0, account.bytes_of(item)));
    json!({
        "name": account.name(),
        "bytes": lines.collect::<Value>(),
        "available_bytes": account.available.bytes,
        "limited_by": account.available.bound,
    })
}
