//! Images per CPU second, with YOLOv4's augmentation at 416 x 416. Run it alone, optimised.
//!
//! `DARKNET_BENCH_IMAGES` names a list or folder of labelled images; by default 1280 x 960 JPEGs are
//! made. `DARKNET_BENCH_PEER` names a Darknet program to compare with, which trains a network too
//! small to cost anything.

use super::*;
use crate::image::{Picture, resize_pixels};
use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

const SIZE: Size = Size::new(416, 416);
const BATCH: usize = 64;

const PEER_CFG: &str = "[net]\nbatch=64\nsubdivisions=8\nwidth=416\nheight=416\nchannels=3\n\
    learning_rate=1e-30\nsaturation=1.5\nexposure=1.5\nhue=.1\nmosaic=1\nmax_batches=ITERATIONS\n\
    [convolutional]\nfilters=85\nsize=2\nstride=104\nactivation=linear\n\
    [yolo]\nclasses=80\nnum=1\nanchors=50,50\njitter=.3\n";

/// Seconds of this process and of its finished children.
fn cpu_seconds() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let times = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4);
    times.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

fn timed(work: impl FnOnce()) -> f64 {
    let start = cpu_seconds();
    work();
    cpu_seconds() - start
}

/// Detail at several scales, which compresses about as well as a photograph.
fn photograph(seed: u64) -> Picture {
    let size = Size::new(1280, 960);
    let (mut picture, mut layer) = (Picture::new(size, 3, 0), Picture::new(size, 3, 0));
    for (grain, channels, share) in [(160, 3, 2), (32, 3, 4), (8, 1, 6), (2, 1, 12)] {
        let coarse = speckled(Size::new(size.width / grain, size.height / grain), channels, seed);
        resize_pixels(coarse.into_channels(3).pixels(), size, layer.data_mut());
        picture
            .data_mut()
            .iter_mut()
            .zip(layer.data())
            .for_each(|(sum, part)| *sum += part / share);
    }
    picture
}

fn our_rate(plan: &LoaderPlan, warm_up: usize, iterations: usize) -> f64 {
    let (mut loader, mut iteration) = (plan.start().unwrap(), 0);
    let mut load = |iterations: usize| {
        for _ in 0..iterations {
            iteration += 1;
            (0..8)
                .for_each(|index| loader.request(BatchRequest::random(iteration, index, 8, SIZE)));
            (0..8).for_each(|_| drop(loader.next(&mut drop).unwrap()));
        }
    };
    load(warm_up);
    (iterations * BATCH) as f64 / timed(|| load(iterations))
}

/// Darknet's images per CPU second, from the difference between a short run and a longer one.
fn peer_rate(program: &Path, folder: &Folder, dataset: &Dataset) -> f64 {
    let line = |image| format!("{}\n", std::path::absolute(dataset.path(image)).unwrap().display());
    folder.write("peer.txt", (0..dataset.len()).map(line).collect::<String>());
    folder.write("peer.data", "train=peer.txt\nbackup=.\n");
    let [short, long] = [1, 13].map(|iterations| {
        folder.write("peer.cfg", PEER_CFG.replace("ITERATIONS", &iterations.to_string()));
        let mut command = Command::new(std::path::absolute(program).unwrap());
        command.args(["detector", "train", "peer.data", "peer.cfg", "-dont_show"]);
        // Idle OpenMP threads would spin, and count.
        command
            .env("OMP_NUM_THREADS", "1")
            .current_dir(folder.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        timed(|| assert!(command.status().unwrap().success()))
    });
    (12 * BATCH) as f64 / (long - short)
}

#[test]
#[ignore = "a benchmark"]
fn images_per_cpu_second() {
    crate::os::tune_allocator();
    let mut folder = Folder::new();
    let list = env::var_os("DARKNET_BENCH_IMAGES").map(PathBuf::from).unwrap_or_else(|| {
        let boxes = [Rect::new(0.3, 0.3, 0.2, 0.3), Rect::new(0.7, 0.6, 0.3, 0.2)];
        (0..16)
            .for_each(|seed| folder.add(&format!("{seed}.jpg"), &jpeg(&photograph(seed)), &boxes));
        folder.path("")
    });
    let options = ScanOptions { classes: 80, labels: Labels::Clipped, threads: 2 };
    let dataset =
        Arc::new(Dataset::scan(&ImageList::new(&list, &list), &options, &mut |_, _| ()).unwrap().0);
    let peer = env::var_os("DARKNET_BENCH_PEER")
        .map(|program| peer_rate(Path::new(&program), &folder, &dataset));
    let report = |name: &str, rate: f64| {
        let ratio = peer.map_or(String::new(), |peer| format!(" {:6.1} x the peer", rate / peer));
        println!("loader {name:<21} {rate:7.1} images per CPU second{ratio}");
    };
    peer.into_iter().for_each(|rate| report("of the peer", rate));

    // Usually enough iterations to have loaded every image once.
    let warm_up = dataset.len().div_ceil(16);
    let feed = TrainingFeed { dataset, settings: yolov4_settings(SIZE), variants: vec![(SIZE, 8)] };
    let mut plan = LoaderPlan::new(Some(feed), None);
    plan.workers = crate::os::cpu_count();
    let mut for_gpu = plan.clone();
    for_gpu.use_tiles();
    for (device, mut plan, longer) in [("CPU", plan, 1), ("GPU", for_gpu, 4)] {
        for (source, cache, iterations) in [
            ("from files", Cache::Off, 6),
            ("disk cache", Cache::Disk { folder: folder.path("cache") }, 12 * longer),
            ("ram cache", Cache::Ram { bytes: usize::MAX }, 24 * longer),
        ] {
            plan.cache = cache;
            report(&format!("{source}, for a {device}"), our_rate(&plan, warm_up, iterations));
        }
    }
}
