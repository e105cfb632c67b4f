//! Runs by epochs, with the optimisers, warm-up and moving average of today's detectors.

use super::toy::{BEST, FINAL, LAST, PLAN, STATE, TRAIN, Toy, metrics};
use super::watch::Watched;
use crate::project::Project;
use serde_json::Value;

/// Mini-batches of 4 and 2 of the toy's 6 images. After the warm-up, an iteration is the second
/// mini-batch of one epoch and the first of the next.
const RECIPE: &str = "max_batches=0 batch=8 subdivisions=2 policy=linear warmup_epochs=3 \
                      ema_decay=.99 ema_ramp=20 bn_momentum=.03 best_metric=map50-95";

/// The toy's own layers and Darknet's head, with `keys` before `RECIPE`.
fn toy(keys: &str, head: &str) -> Project {
    let project = Toy::default().create();
    configure(&project, keys, head);
    project
}

fn configure(project: &Project, keys: &str, head: &str) {
    let is_open = |pair: &&str| !keys.contains(pair.split_inclusive('=').next().unwrap());
    let rest: Vec<_> = RECIPE.split(' ').filter(is_open).collect();
    Toy { net: &format!("{keys} {}", rest.join(" ")), head, data: "" }.configure(project);
}

/// An anchor-free detector with two heads, on images of three shapes.
pub fn anchor_free(keys: &str) -> Project {
    let project = Toy::default().create();
    for (name, width, height) in
        [("0.png", 64, 20), ("1.png", 20, 64), ("2.png", 60, 20), ("3.png", 20, 60)]
    {
        let picture = image::open(project.path(name)).unwrap().thumbnail_exact(width, height);
        picture.save(project.path(name)).unwrap();
    }
    let block = |stride| format!("[conv_block] filters=8 size=3 stride={stride}");
    let cfg = format!(
        "[net] {keys} width=32 height=32 channels=3 resize_step=16 letter_box=1 letter_box_fill=114 \
         augmentation=affine policy=linear warmup_epochs=3 ema_decay=.99 ema_ramp=20 \
         bn_momentum=.03 best_metric=map50-95 {} {} {} \
         [detect] from=0,1,2 classes=2 bins=1 one_to_one=1 box_filters=8 class_filters=8 ",
        block(4),
        block(2),
        block(2)
    );
    project.write("toy.cfg", cfg.replace(' ', "\n"));
    project
}

fn column(records: &[Value], field: &str) -> Vec<u64> {
    records.iter().map(|record| record[field].as_u64().unwrap()).collect()
}

fn images_seen(weights: &[u8]) -> u64 {
    u64::from_le_bytes(weights[12..20].try_into().unwrap())
}

pub fn floats(weights: &[u8]) -> Vec<f32> {
    weights[20..].as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
}

fn stop_near(project: &Project, flags: &str, iteration: u64) {
    let mut run = Watched::start(project.command(&format!("{TRAIN} {flags}")));
    assert_eq!(run.until_iteration(iteration).signal("TERM").wait().code(), Some(143));
}

#[test]
fn a_run_shows_each_image_once_an_epoch_and_evaluates_after_each() {
    let project = anchor_free("batch=8 subdivisions=2 epochs=5 optimizer=auto");
    let planned = project.succeed(PLAN).stdout;
    let stdout = project.succeed(&format!("{TRAIN} -seed 1")).stdout;
    let choice = "optimizer=auto chose AdamW, at a learning rate of 0.001667\n";
    for line in ["Epochs: 5 of 6 images each, in 7 iterations\n", choice] {
        assert!(planned.contains(line) && stdout.contains(line), "{stdout}");
    }
    assert!(stdout.contains("\n epoch 5/5, box ") && stdout.contains("Last mAP50-95"), "{stdout}");

    let (iterations, evaluations) =
        (metrics(&project, "iteration"), metrics(&project, "evaluation"));
    assert_eq!(column(&iterations, "mini_batches"), [1, 1, 1, 2, 2, 2, 1]);
    assert_eq!(column(&iterations, "images"), [4, 6, 10, 16, 22, 28, 30]);
    assert_eq!(column(&iterations, "epoch"), [1, 1, 2, 3, 4, 5, 5]);
    assert_eq!(column(&evaluations, "iteration"), [2, 3, 4, 5, 7]);
    assert_eq!(column(&evaluations, "epoch"), [1, 2, 3, 4, 5]);
    assert!(evaluations.iter().all(|record| record["map50_95"].is_number()));
    let parts = iterations[0]["loss_parts"].as_object().unwrap();
    let sum: f64 = parts.values().map(|part| part.as_f64().unwrap()).sum();
    assert!(parts.len() == 3 && (sum / iterations[0]["loss"].as_f64().unwrap() - 1.0).abs() < 1e-5);
    assert_eq!(images_seen(&project.read(FINAL)), 30);
}

#[test]
fn a_run_that_is_stopped_in_mid_epoch_ends_with_the_same_bytes() {
    let projects: [&dyn Fn() -> Project; 3] = [
        &|| {
            anchor_free("batch=8 subdivisions=2 epochs=90 optimizer=musgd mosaic=1 close_mosaic=20")
        },
        &|| anchor_free("batch=8 subdivisions=2 epochs=90 optimizer=auto rect=1"),
        &|| toy("epochs=90", "random=1"),
    ];
    for create in projects {
        let (unbroken, project) = (create(), create());
        unbroken.succeed(&format!("{TRAIN} -seed 3 -threads 1"));
        stop_near(&project, "-seed 3 -threads 2", 5);
        assert_eq!(images_seen(&project.read(LAST)) % 6, 4);
        let run = project.succeed(&format!("{TRAIN} {LAST} -threads 3 -loader_threads 1"));
        assert!(!run.stderr.contains("fresh"), "{}", run.stderr);
        for file in [FINAL, BEST, STATE, "chart.png"] {
            assert!(project.read(file) == unbroken.read(file), "{file}");
        }
    }
}

#[test]
fn every_file_holds_the_average_of_the_weights_and_rolling_statistics() {
    let trained = |keys| {
        let project = toy(&format!("epochs=5 optimizer=nesterov {keys}"), "");
        project.succeed(&format!("{TRAIN} -seed 1 -saveweights 1"));
        project
    };
    let (plain, averaged) = (trained("ema_decay=0"), trained("ema_decay=.75 ema_ramp=2"));
    let after =
        |project: &Project, iteration| project.read(&format!("backup/toy_{iteration}.weights"));
    for iteration in 2..=7 {
        let keep = 0.75 * (1.0 - f32::exp(-(iteration as f32) / 2.0));
        let [before, live, got] =
            [(&averaged, iteration - 1), (&plain, iteration), (&averaged, iteration)]
                .map(|(project, iteration)| floats(&after(project, iteration)));
        assert!(got != live);
        for ((before, live), got) in before.iter().zip(live).zip(got) {
            assert!((keep * before + (1.0 - keep) * live - got).abs() < 1e-6);
        }
    }
    assert!([FINAL, LAST].iter().all(|file| averaged.read(file) == after(&averaged, 7)));
    assert!((1..=7).any(|iteration| averaged.read(BEST) == after(&averaged, iteration)));
    assert!(!averaged.path("backup/toy_ema.weights").exists());
}

#[test]
fn the_average_is_scored_and_the_best_file_has_the_highest_map50_95() {
    let project = toy("epochs=60 optimizer=adamw learning_rate=.05", "");
    project.succeed(&format!("{TRAIN} -seed 1 -mAP_epochs 5"));
    let evaluations = metrics(&project, "evaluation");
    let score = |record: &Value| record["map50_95"].as_f64().unwrap() as f32;
    let best = evaluations.iter().max_by(|a, b| score(a).total_cmp(&score(b))).unwrap();
    assert!(score(best) > 0.01 && evaluations.len() == 12, "{evaluations:?}");
    let iteration =
        &metrics(&project, "iteration")[best["iteration"].as_u64().unwrap() as usize - 1];
    assert_eq!(iteration["images"], images_seen(&project.read(BEST)));

    let stdout = project.succeed(&format!("detector map toy.data toy.cfg {FINAL} -json")).stdout;
    let measured: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(measured["map"], evaluations[11]["map"]);

    let live = toy("epochs=60 optimizer=adamw learning_rate=.05 ema_decay=0", "");
    live.succeed(&format!("{TRAIN} -seed 1 -mAP_epochs 60"));
    assert_ne!(score(&metrics(&live, "evaluation")[0]), score(&evaluations[11]));
}

#[test]
fn patience_ends_a_run_that_no_longer_improves() {
    let project = toy("epochs=50 patience=3 learning_rate=1e-30 bn_momentum=0", "");
    let stdout = project.succeed(TRAIN).stdout;
    assert!(stdout.contains("3 epochs brought no gain"), "{stdout}");
    assert_eq!(column(&metrics(&project, "evaluation"), "epoch"), [1, 2, 3, 4]);
    assert!(project.path(FINAL).exists());
}

#[test]
fn the_key_patience_counts_epochs_and_the_flag_evaluations() {
    let epochs_evaluated = |flags: &str| {
        let project = toy("epochs=50 patience=4 learning_rate=1e-30 bn_momentum=0", "");
        project.succeed(&format!("{TRAIN} -mAP_epochs 2 {flags}"));
        column(&metrics(&project, "evaluation"), "epoch")
    };
    assert_eq!(epochs_evaluated(""), [2, 4, 6]);
    assert_eq!(epochs_evaluated("-patience 4"), [2, 4, 6, 8, 10]);
}

#[test]
fn fresh_moments_give_adamw_a_first_step_of_its_rate_and_resume_exactly() {
    let keys = "optimizer=adamw learning_rate=.001 policy=constant warmup_epochs=0 ema_decay=0 \
                decay=0 bn_momentum=0";
    let train = |project: &Project, more: &str, flags: &str| {
        configure(project, &format!("{more} {keys}"), "");
        let run = project.succeed(&format!("{TRAIN} {flags} -seed 1"));
        (floats(&project.read(FINAL)), run.stderr.contains("fresh momentum"))
    };
    let (project, unbroken) = (toy("", ""), toy("", ""));
    let [(before, _), _] = [&project, &unbroken].map(|p| train(p, "max_batches=9 freeze=1", ""));
    let (after, is_fresh) = train(&project, "max_batches=10", LAST);
    let step = before.iter().zip(after).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(is_fresh && (step - 0.001).abs() < 1e-5, "{step}");
    let [resumed, whole] = [&project, &unbroken].map(|p| train(p, "max_batches=12", LAST));
    assert!(resumed.0 == whole.0 && !resumed.1);
}

#[test]
fn a_small_batch_gets_no_advice_and_the_momentum_in_use_is_shown() {
    let stdout = toy("epochs=1 batch=4 optimizer=auto momentum=.5", "").succeed(TRAIN).stdout;
    assert!(stdout.contains("Momentum: 0.5,") && !stdout.contains("subdivision=64"), "{stdout}");
}

#[test]
fn a_finished_run_is_refused_extended_cleared_or_fine_tuned() {
    let project = toy("epochs=2 optimizer=auto", "");
    let epochs_of = |flags: &str| {
        let before = metrics(&project, "iteration").len();
        let stderr = project.succeed(&format!("{TRAIN} {flags}")).stderr;
        let mut epochs = column(&metrics(&project, "iteration")[before..], "epoch");
        epochs.dedup();
        (epochs, stderr)
    };
    project.succeed(TRAIN);
    let stderr = project.fail(&format!("{TRAIN} {FINAL}")).stderr;
    assert!(stderr.contains("all 2 epochs") && stderr.contains("-clear"), "{stderr}");
    project.write("pretrained.weights", project.read(FINAL));

    configure(&project, "epochs=4 optimizer=auto", "");
    let (epochs, stderr) = epochs_of(&format!("{FINAL} -subdivisions 8"));
    assert!(epochs.ends_with(&[4]) && epochs[0] >= 3 && !stderr.contains("fresh"), "{stderr}");
    assert_eq!(images_seen(&project.read(FINAL)), 24);
    assert_eq!(epochs_of(&format!("{LAST} -clear")).0, [1, 2, 3, 4]);
    let (epochs, stderr) = epochs_of("pretrained.weights");
    assert!(epochs == [1, 2, 3, 4] && stderr.contains("from the first epoch"), "{stderr}");

    configure(&project, "epochs=5 optimizer=nesterov", "");
    assert!(epochs_of(LAST).1.contains("another optimiser"));
}

#[test]
fn the_recipe_also_serves_a_run_by_iterations() {
    let project = toy("max_batches=8 optimizer=musgd", "");
    let stdout = project.succeed(TRAIN).stdout;
    assert!(!stdout.contains("epoch"), "{stdout}");
    let iterations = metrics(&project, "iteration");
    assert_eq!(column(&iterations, "mini_batches"), [2; 8]);
    // Three epochs are 4.5 mini-batches, which round to 4.
    let warmed = [0.25, 0.75, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0];
    for (done, (record, warmed)) in iterations.iter().zip(warmed).enumerate() {
        let rate = 0.01 * warmed * (1.0 - 0.99 * done as f64 / 8.0);
        assert!((record["rate"].as_f64().unwrap() - rate).abs() < 1e-8, "{record}");
    }
}

#[test]
fn without_a_validation_set_a_run_by_epochs_says_so_and_trains() {
    let project = toy("epochs=2 patience=5", "");
    project.write("toy.data", project.text("toy.data").replace("valid=list.txt", ""));
    assert!(project.succeed(TRAIN).stderr.contains("no mAP picks the best weights"));
    assert!(project.path(FINAL).exists() && !project.path(BEST).exists());
    assert!(project.fail(&format!("{TRAIN} -map")).stderr.contains("there is no `valid=`"));
}

#[test]
fn memory_is_planned_for_every_rectangle_and_stays_flat_through_evaluations() {
    let project = anchor_free("batch=4 subdivisions=2 epochs=100000 optimizer=musgd rect=1");
    let mut run = Watched::start(project.command(&format!("{TRAIN} -seed 1 -nogpu")));
    let early = run.until_iteration(40).status("VmHWM");
    let late = run.until_iteration(240).status("VmHWM");
    run.signal("TERM").wait();
    assert!(late < early + 256, "from {early} to {late} KiB");
    let planned = &metrics(&project, "start")[0]["plan"]["peak_host_bytes"];
    assert!(metrics(&project, "end")[0]["peak_host_bytes"].as_u64() <= planned.as_u64());
    let size = |record: &Value| ["width", "height"].map(|side| record[side].as_u64().unwrap());
    let sizes: Vec<_> = metrics(&project, "iteration").iter().map(size).collect();
    assert!([[32, 16], [32, 32], [16, 32]].iter().all(|size| sizes.contains(size)), "{sizes:?}");
}
