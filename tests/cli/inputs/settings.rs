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
fn a_value_in_capitals_is_understood_and_warned_of() {
    let run = edited("net.cfg", "activation=leaky", "activation=Leaky").trains_the_same();
    assert_warns(&run, &["activation=Leaky", "lower case"]);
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
fn an_unknown_key_gets_the_nearest_one() {
    let run = edited("net.cfg", "learning_rate", "learning_rat").trains_the_same();
    assert_warns(&run, &["net.cfg:7:", "`learning_rat`", "`learning_rate`"]);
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
    edited("net.cfg", ".5,.5", "0,5,0,5").refuses(TRAIN, &["net.cfg:10:", "4 scales"]);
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
    edited("obj.names", "猫\n", "")
        .refuses(&format!("{TRAIN} -map"), &["obj.names", "1 names", "2 classes"]);
}

#[test]
fn without_valid_the_training_list_serves() {
    let project = edited("obj.data", "valid = valid.txt\n", "");
    assert_warns(&project.succeed(&format!("{TRAIN} -map")), &["obj.data", "valid="]);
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
fn a_scale_that_a_decimal_comma_made_zero_is_warned_of() {
    let run = edited("net.cfg", "scales=.5,.5", "scales=0,1").succeed(TRAIN);
    assert_warns(&run, &["net.cfg:11:", "a scale of 0"]);
}
