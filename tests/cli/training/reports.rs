//! The console's lines, the chart, the metrics and the other files of a run.

use super::toy::{TRAIN, Toy, files_in, metrics};
use super::watch::Watched;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

/// The text with every number replaced by its form: `9` before the point, one `0` a decimal.
fn form(text: &str) -> String {
    let (mut form, mut in_decimals) = (String::new(), false);
    for character in text.chars() {
        match character {
            '0'..='9' if in_decimals => form.push('0'),
            '0'..='9' if form.ends_with('9') => {}
            '0'..='9' => form.push('9'),
            _ => {
                in_decimals = character == '.' && form.ends_with('9');
                form.push(character);
            }
        }
    }
    form
}

#[test]
fn a_pipe_gets_darknets_lines() {
    let project = Toy { net: "max_batches=2", head: "random=1", data: "" }.create();
    let run = project.succeed(&format!("{TRAIN} -map -seed 1"));
    let stdout = run.stdout.replace(" - performance bottleneck on CPU or Disk HDD/SSD", "");
    let opening = "Weights are saved after: 1000 iterations. Last weights (*_last.weight) are stored \
        every 100 iterations. \nLearning Rate: 0.01, Momentum: 0.9, Decay: 0.0001\n \
        Detection layer: 2 - type = 28 \nResizing, random_coef = 1.40 \n\n 32 x 32 \nLoaded: ";
    assert!(stdout.contains("\ntoy\n") && stdout.contains(opening), "{stdout}");
    for expected in [
        "Loaded: 9.000000 seconds\n\n (next mAP calculation at 9 iterations) 9/9: loss=9.0 hours \
         left=-9.0\n 9: 9.000000, 9.000000 avg loss, 9.000000 rate, 9.000000 seconds, 9 images, \
         -9.000000 hours left\nLoaded: ",
        "hours left\nResizing to initial size: 9 x 9 \n calculation mAP (mean average precision)...\n",
        "your custom dataset\n\n mean_average_precision (mAP@9.00) = 9.000000 \n",
    ] {
        assert!(form(&stdout).contains(expected), "{expected:?} in {stdout}");
    }
    assert!(stdout.ends_with("then use flag in the end of training command: -clear \n"));
    let head = "v9 (iou loss, Normalizer: (iou: 9.00, obj: 9.00, cls: 9.00) Region 9 Avg (IOU: \
        9.000000), count: 9, class_loss = 9.000000, iou_loss = 9.000000, total_loss = 9.000000 \n \
        total_bbox = 9, rewritten_bbox = 9.000000 % \n";
    assert_eq!(form(&run.stderr).matches(head).count(), 4, "{}", run.stderr);
    assert!(run.stderr.contains("Saving weights to backup/toy_final.weights\n"));
    assert!(!(stdout + &run.stderr).contains(['\x1b', '\x07']));
}

#[test]
fn files_are_written_when_they_are_due() {
    let project = Toy { net: "max_batches=7", head: "", data: "saveweights=5 savelast=2" }.create();
    let stderr = project.succeed(&format!("{TRAIN} --save-weights 3")).stderr;
    let saved =
        stderr.lines().filter_map(|line| line.strip_prefix("Saving weights to backup/toy_"));
    let labels: Vec<_> = saved.map(|name| name.trim_end_matches(".weights")).collect();
    assert_eq!(labels, ["last", "3", "last", "last", "6", "last", "final", "last"]);
    let others = ["toy_last.state", "toy_last.weights", "toy_metrics.jsonl", "toy_tensorboard"];
    assert_eq!(files_in(&project, "backup")[3..], others);
}

#[test]
fn evaluations_follow_the_epochs_and_reach_the_metrics_and_the_chart() {
    let project = Toy { net: "max_batches=130", ..Toy::default() }.create();
    project.write("toy.names", "<b>\"red\"\n緑\n");
    let stdout = project.succeed(&format!("{TRAIN} -map -mAP_epochs 80 -seed 1")).stdout;
    let evaluations = metrics(&project, "evaluation");
    assert_eq!(evaluations.iter().map(|e| &e["iteration"]).collect::<Vec<_>>(), [120, 130]);
    assert_eq!(evaluations[0]["classes"][0]["name"], "<b>\"red\"");
    assert!(stdout.contains(&format!(") = {:.6} \n", evaluations[1]["map"].as_f64().unwrap())));
    let last = &metrics(&project, "iteration")[129];
    assert!(stdout.contains(&format!("\n 130: {:.6},", last["loss"].as_f64().unwrap() as f32)));
    assert_eq!((&last["version"], &metrics(&project, "start")[0]["seed"]), (&1.into(), &1.into()));

    assert!(project.read("chart.png") == project.read("chart_toy.png"));
    let chart = image::open(project.path("chart.png")).unwrap().into_rgb8();
    let y =
        |value: &serde_json::Value, top: f64| 940 - (940.0 * value.as_f64().unwrap() / top) as u32;
    let [red, _, blue] = chart.get_pixel(928, y(&evaluations[0]["map"], 1.0).max(1)).0;
    assert!(red > 200 && blue < 60);
    let middle = &metrics(&project, "iteration")[64];
    let [red, _, blue] = chart.get_pixel(530, y(&middle["average_loss"], 20.0)).0;
    assert!(red < 60 && blue > 200);
}

#[test]
fn an_earlier_chart_is_drawn_on_and_a_missing_one_is_only_a_warning() {
    let project = Toy::default().create();
    let command = format!("{TRAIN} -chart old.png");
    assert!(project.succeed(&command).stderr.contains("a new chart is begun"));
    let yellow = image::Rgb([255, 255, 0]);
    image::RgbImage::from_pixel(1000, 1000, yellow).save(project.path("old.png")).unwrap();
    project.succeed(&command);
    let chart = image::open(project.path("chart.png")).unwrap().into_rgb8();
    assert_eq!(*chart.get_pixel(70, 500), yellow);
    assert!(chart.pixels().any(|pixel| pixel[2] > 200 && pixel[0] < 60));
}

#[test]
fn show_imgs_saves_every_sample() {
    let project = Toy { net: "max_batches=2", ..Toy::default() }.create();
    project.succeed(&format!("{TRAIN} -show_imgs"));
    let samples = files_in(&project, "").into_iter().filter(|name| name.starts_with("aug_"));
    let sizes: Vec<_> =
        samples.map(|name| image::image_dimensions(project.path(&name)).unwrap()).collect();
    assert_eq!(sizes, [(16, 16); 8]);
}

#[test]
fn benchmark_layers_times_every_pass() {
    let stdout = Toy::default().create().succeed(&format!("{TRAIN} -benchmark_layers")).stdout;
    assert!(
        ["forward", "backward", "GFLOP/s"].iter().all(|word| stdout.contains(word)),
        "{stdout}"
    );
}

#[test]
fn the_port_serves_the_chart() {
    let project = Toy { net: "max_batches=1000000", ..Toy::default() }.create();
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut run =
        Watched::start(project.command(&format!("{TRAIN} -mjpeg_port {}", address.port())));
    run.until("is served at");
    let client = std::thread::spawn(move || {
        let mut stream = BufReader::new(TcpStream::connect(address).unwrap());
        stream.get_mut().write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
        let length = |line: String| line.strip_prefix("Content-Length: ")?.parse::<usize>().ok();
        let mut jpeg =
            vec![0; 2 + (&mut stream).lines().map_while(Result::ok).find_map(length).unwrap()];
        stream.read_exact(&mut jpeg).unwrap();
        image::load_from_memory(&jpeg[2..]).unwrap().width()
    });
    while !client.is_finished() {
        run.until("avg loss");
    }
    assert_eq!(client.join().unwrap(), 1000);
}

#[test]
fn gpus_that_go_unused_are_warned_of() {
    let project = Toy::default().create();
    for (flags, warns) in
        [("-gpus 0,1 -replicas 2", true), ("-i 0 -nogpu", true), ("-replicas 2", false)]
    {
        let stderr = project.succeed(&format!("{TRAIN} {flags}")).stderr;
        assert_eq!(stderr.contains("this run is on the CPU"), warns, "{flags}: {stderr}");
    }
}

#[test]
fn a_new_best_is_announced_unless_it_is_0() {
    let learning = Toy { net: "max_batches=300", ..Toy::default() }.create();
    let stdout = learning.succeed(&format!("{TRAIN} -map -iou_thresh .2 -seed 1")).stdout;
    assert!(form(&stdout).contains("(mAP@9.00) = 9.000000 \nNew best mAP!\n"), "{stdout}");
    let stdout = Toy::default().create().succeed(&format!("{TRAIN} -map -iou_thresh 1")).stdout;
    assert!(stdout.contains(") = 0.000000 \n") && !stdout.contains("New best"), "{stdout}");
}
