//! The cfg and the .data file.

use super::*;

/// A second head, on the first layer's output scaled down and up again.
const SECOND_HEAD: &str = "\n[route]\nlayers=1\n[upsample]\nstride=2\n[route]\nlayers=-1,0\n\
    [convolutional]\nfilters=7\nactivation=linear\n[yolo]\nmask=0\nanchors=8,4, 8,16\nclasses=2\nnum=2\n";

#[test]
fn letter_case_comments_and_trailing_commas() {
    let project =
        edited("net.cfg", "[net]\nbatch=16", "; made by hand\n[Net] # input\nBatch = 16 # was 64");
    project.edit("net.cfg", "activation=leaky", "Activation = leaky ; not mish");
    project.edit("net.cfg", "8,16\n", "8,16,\n");
    project.edit("obj.data", "train = train.txt", "; lists\nTrain=train.txt # all of them");
    project.edit("obj.data", "classes = 2", "classes = 2 ;2 kinds");
    project.is_the_same();
}

#[test]
fn an_activation_that_darknet_takes_for_relu_is_refused() {
    for (word, meant) in [("Leaky", "activation=leaky"), ("silu", "activation=swish")] {
        let project = edited("net.cfg", "leaky", word);
        project.write("w.weights", &CLEAN.weights);
        for command in [TRAIN, "detector map obj.data net.cfg w.weights"] {
            project.refuses(command, &["net.cfg:18:", word, meant, "need activation=relu"]);
        }
    }
}

#[test]
fn of_a_repeated_key_the_first_wins() {
    let run = edited("net.cfg", "max_batches=2\n", "max_batches=2\nlearning_rate=0.1\n")
        .trains_the_same();
    assert_warns(&run, &["net.cfg:9:", "learning_rate", "line 7"]);
    let run = edited("obj.data", "backup = backup", "backup = backup\ntrain = other.txt")
        .trains_the_same();
    assert_warns(&run, &["obj.data:6:", "train", "line 2"]);
}

#[test]
fn a_misspelt_key_is_refused_unless_the_right_one_is_there_too() {
    edited("net.cfg", "learning_rate", "learning_rat")
        .refuses(TRAIN, &["net.cfg:7:", "`learning_rat`", "`learning_rate`"]);
    edited("net.cfg", "classes", "clases").refuses(TRAIN, &["net.cfg:31:", "`classes`"]);
    edited("obj.data", "valid =", "vaild =").refuses(TRAIN, &["obj.data:3:", "`valid`"]);
    for key in ["learning_rat", "zebra"] {
        let run = edited("net.cfg", "policy", &format!("{key}=1\npolicy")).trains_the_same();
        assert_warns(&run, &["net.cfg:9:", key]);
    }
}

#[test]
fn a_fault_in_a_value_for_training_stops_only_what_trains() {
    for (file, from, to, words) in [
        ("net.cfg", "[net]", "[net]\nadversarial_lr=0.05", ["net.cfg:2:", "adversarial_lr"]),
        ("net.cfg", "batch=16", "batch=45 61", ["net.cfg:2:", "`45 61`"]),
        ("net.cfg", "steps=1,2", "steps=1 ; 2", ["net.cfg:10:", "commas"]),
        ("net.cfg", "scales=.5,.5", "scales=0,1", ["net.cfg:11:", "a scale of 0"]),
        ("net.cfg", "policy=steps\n", "", ["net.cfg:9:", "policy=steps"]),
        ("net.cfg", "num=2", "num=3", ["net.cfg:30:", "needs 6 anchor numbers"]),
        ("obj.data", "backup =", "savelast = 1k\nbackup =", ["obj.data:5:", "`1k`"]),
    ] {
        let project = edited(file, from, to);
        project.refuses(TRAIN, &words);
        project.refuses("detector plan obj.data net.cfg", &words);
        assert_has(&project.fail("detector check obj.data net.cfg").stdout, &words);
        project.write("w.weights", &CLEAN.weights);
        assert_eq!(project.figures("w.weights"), CLEAN.figures);
        assert_eq!(warnings(&project.succeed("export net.cfg w.weights net.onnx")), [""; 0]);
    }
}

#[test]
fn a_fault_in_the_network_stops_detection_too() {
    for (from, to, words) in [
        ("width=32", "width=32px", ["net.cfg:4:", "`32px`"]),
        ("8,4, 8,16", "8,4 8,16", ["net.cfg:30:", "`4 8`"]),
        ("[yolo]", "[yolo]\nnew_coords=1", ["net.cfg:26:", "activation=logistic"]),
    ] {
        let project = edited("net.cfg", from, to);
        project.write("w.weights", &CLEAN.weights);
        project.refuses("detector test obj.data net.cfg w.weights images/0.png", &words);
        project.refuses(TRAIN, &words);
    }
}

#[test]
fn check_names_every_wrong_filters() {
    let project = clean_project();
    let cfg = (CFG.to_owned() + SECOND_HEAD).replace("filters=14", "filters=255");
    project.write("net.cfg", cfg.replace("filters=7", "filters=255"));
    let report = project.fail("detector check obj.data net.cfg").stdout;
    assert_has(&report, &["net.cfg:25:", "set filters=14", "net.cfg:41:", "set filters=7"]);
}

#[test]
fn a_run_that_ends_within_its_burn_in_is_told_its_rate() {
    let project = edited("net.cfg", "policy", "burn_in=200\npolicy");
    // (2 / 200) to the power of 4
    let words = ["net.cfg:9:", "burn_in=200", "max_batches=2", "1.0e-8"];
    assert_warns(&project.succeed(TRAIN), &words);
    project.edit("train.txt", "images/0.png\n", "");
    project.write("valid.txt", "images/0.png");
    assert_has(&project.succeed("detector check obj.data net.cfg").stdout, &words);
}

#[test]
fn a_pool_of_each_channel_alone_changes_nothing() {
    let pool = |depth| format!("[maxpool]\nmaxpool_depth=1\nout_channels={depth}\n[maxpool]");
    // A layer's first weights depend on its number, so both networks get one layer more.
    let [pooled, routed] = [pool(4), "[route]\nlayers=-1\n[maxpool]".into()].map(|layers| {
        let project = edited("net.cfg", "[maxpool]", &layers);
        project.succeed(TRAIN);
        project.read(FINAL)
    });
    assert!(pooled == routed);
    let run = edited("net.cfg", "[maxpool]", &pool(3)).succeed(TRAIN);
    assert_has(&run.stderr, &["max-depth", "8 x   8 x   4 ->    8 x   8 x   3"]);
}

#[test]
fn a_decimal_comma_is_a_decimal_point() {
    edited("net.cfg", "0.001", "0,001").is_the_same();
}

#[test]
fn what_is_no_number_is_not_zero() {
    edited("net.cfg", "0.001", "O.001").refuses(TRAIN, &["net.cfg:7:", "`O.001`"]);
    edited("net.cfg", "max_batches=2", "max_batches=6,000")
        .refuses(TRAIN, &["net.cfg:8:", "ambiguous"]);
    edited("net.cfg", ".5,.5", "0,5,0,5").refuses(TRAIN, &["net.cfg:11:", "commas separate"]);
}

#[test]
fn heads_that_do_not_add_up_get_the_right_number() {
    edited("net.cfg", "filters=14", "filters=255").refuses(TRAIN, &["net.cfg:25:", "filters=14"]);
    edited("net.cfg", "mask=0,1", "mask=1,2").refuses(TRAIN, &["net.cfg:29:", "0 to 1"]);
    let project = clean_project();
    project.write("net.cfg", CFG.to_owned() + &SECOND_HEAD.replace("classes=2", "classes=80"));
    project.refuses(TRAIN, &["net.cfg:46:", "classes=80", "has 2"]);
}

#[test]
fn a_size_off_the_stride_warns_and_then_names_the_nearest() {
    let project = edited("net.cfg", "width=32", "width=36");
    project.write("two.cfg", project.text("net.cfg") + SECOND_HEAD);
    project.refuses(&TRAIN.replace("net.cfg", "two.cfg"), &["two.cfg:38:", "32 or 40"]);
    assert_warns(&project.succeed(TRAIN), &["net.cfg:4:", "stride"]);
}

#[test]
fn the_batch_of_testing_is_refused() {
    edited("net.cfg", "batch=16\nsubdivisions=2", "batch=1\nsubdivisions=1")
        .refuses(TRAIN, &["net.cfg", "batch=1", "batch=64"]);
}

#[test]
fn steps_past_the_end_warn() {
    let run =
        edited("net.cfg", "1,2\nscales=.5,.5", "1,2,400000\nscales=.5,.5,.1").trains_the_same();
    assert_warns(&run, &["net.cfg:10:", "max_batches"]);
}

#[test]
fn the_cfgs_classes_win() {
    let project = edited("obj.data", "classes = 2", "classes = 80");
    assert_warns(&project.trains_the_same(), &["obj.data:1:", "80", "classes=2"]);
    assert_eq!(project.figures(FINAL), CLEAN.figures);
}

#[test]
fn too_few_names_are_refused_at_the_start() {
    let project = edited("obj.names", "猫\n", "");
    project.write("w.weights", &CLEAN.weights);
    for command in [TRAIN, &format!("{TRAIN} -map"), "detector map obj.data net.cfg w.weights"] {
        project.refuses(command, &["obj.names", "1 names", "2 classes"]);
    }
}

#[test]
fn without_valid_nothing_is_scored() {
    let project = edited("obj.data", "valid = valid.txt\n", "");
    project.write("w.weights", &CLEAN.weights);
    project.refuses(&format!("{TRAIN} -map"), &["obj.data", "valid="]);
    for command in ["map", "valid", "recall"] {
        project.refuses(&format!("detector {command} obj.data net.cfg w.weights"), &["valid="]);
    }
    assert_eq!(warnings(&project.trains_the_same()), [""; 0]);
    project.edit("obj.data", "names =", "valid = train.txt\nnames =");
    assert_eq!(project.figures(FINAL), CLEAN.figures);
}

#[test]
fn the_backup_folder_is_made_or_refused_at_the_start() {
    let project = edited("obj.data", "= backup", "= runs/first");
    project.succeed(TRAIN);
    assert!(project.read("runs/first/net_final.weights") == CLEAN.weights);
    // Nobody, not even root, can make a folder inside a file.
    edited("obj.data", "= backup", "= obj.names/backup").refuses(TRAIN, &["obj.names/backup"]);
}

#[test]
fn paths_may_hold_spaces_and_quotes() {
    let project = edited("obj.data", "train.txt", "my lists/day 1.txt");
    project.edit("obj.data", "obj.names", "\"my lists/the names.txt\"");
    project.edit("obj.data", "= backup", "= 'backup'");
    project.relocate("train.txt", "my lists/day 1.txt");
    project.relocate("obj.names", "my lists/the names.txt");
    project.is_the_same();
}

#[test]
fn a_network_past_the_limits_is_refused() {
    edited("net.cfg", "filters=4", "filters=2000000000").refuses(TRAIN, &["net.cfg:14:"]);
    edited("net.cfg", "size=3", "size=2000000000").refuses(TRAIN, &["net.cfg:15:"]);
}

#[test]
fn a_backup_folder_of_another_machine_stops_only_training() {
    let project = edited("obj.data", "backup = backup", "backup = C:\\darknet\\backup");
    project.refuses(TRAIN, &["obj.data:5:", "`C:` is a Windows drive"]);
    assert!(!project.path("C:").exists());
    project.write("w.weights", &CLEAN.weights);
    assert_eq!(project.figures("w.weights"), CLEAN.figures);
}

#[test]
fn a_path_may_have_accents_in_any_encoding_and_spaces_escaped_as_in_a_shell() {
    for named in ["données/猫.txt".as_bytes(), b"donn\xe9es/caf\xe9.txt"] {
        let project = clean_project();
        for list in ["données/猫.txt", "données/café.txt"] {
            project.write(list, project.read("train.txt"));
        }
        let rest = DATA.replace("train = train.txt\n", "");
        project.write("obj.data", [b"train = ", named, b"\n", rest.as_bytes()].concat());
        project.is_the_same();
    }
    let project = edited("obj.data", "= backup", "= My\\ Drive/\\(1\\)");
    project.succeed(TRAIN);
    assert!(project.read("My Drive/(1)/net_final.weights") == CLEAN.weights);
}

#[test]
fn a_backup_folder_that_exists_but_takes_no_file_is_refused_at_the_start() {
    // Root may write to any ordinary folder.
    let project = edited("obj.data", "= backup", "= /proc/self");
    project.refuses(TRAIN, &["/proc/self", "set backup="]);
}

#[test]
fn a_surplus_name_for_the_background_is_refused() {
    edited("obj.names", "café", "__background__\ncafé")
        .refuses(TRAIN, &["obj.names:1:", "delete `__background__`"]);
    let project = edited("obj.names", "猫", "猫\nbackground");
    project.trains_the_same();
    assert_eq!(project.figures(FINAL), CLEAN.figures);
}

#[test]
fn a_setting_under_another_name_or_in_another_section_is_refused() {
    for (file, from, to, words) in [
        ("net.cfg", "learning_rate", "lr", ["net.cfg:7:", "`learning_rate`?"]),
        ("net.cfg", "[net]", "[net]\nweight_decay=0.1", ["net.cfg:2:", "`decay`?"]),
        ("obj.data", "backup =", "backup_dir =", ["obj.data:5:", "`backup`?"]),
        ("net.cfg", "num=2", "num=2\nletter_box=1", ["net.cfg:33:", "[net] on line 1"]),
        ("net.cfg", "num=2", "num=2\nflip=0", ["net.cfg:33:", "[net] on line 1"]),
        ("net.cfg", "[net]", "[net]\nrandom=1", ["net.cfg:2:", "[yolo] on line 29"]),
    ] {
        edited(file, from, to).refuses(TRAIN, &words);
    }
    assert_warns(&edited("net.cfg", "num=2", "num=2\nbatch=4").trains_the_same(), &["no effect"]);
}

#[test]
fn whole_anchors_past_num_are_ignored() {
    edited("net.cfg", "8,16\n", "8,16, 9,9, 20,20\n").is_the_same();
    edited("net.cfg", "8,16\n", "8,16, 9\n").refuses(TRAIN, &["net.cfg:30:", "not 5"]);
}

#[test]
fn a_burn_in_that_outlasts_the_epochs_is_reported() {
    let project = edited("net.cfg", "max_batches=2", "epochs=8\nburn_in=1000");
    let run = project.succeed("detector plan obj.data net.cfg");
    assert_has(&run.stderr, &["burn_in=1000, and epochs=8 ends at iteration", "warmup_epochs"]);
}
