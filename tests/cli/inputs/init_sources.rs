//! Which images and names `detector init` takes from the folders that tools export.

use super::init::{add_images, listed};
use super::*;

pub const INIT: &str = "detector init set -out_dir p";

/// Folders of images with their labels beside them, and a file of names.
pub fn with_folders(folders: &[(&str, usize)]) -> Project {
    let project = Project::empty();
    folders.iter().for_each(|&(folder, count)| add_images(&project, folder, folder, count));
    project.write("set/obj.names", "cat\ndog\n");
    project
}

pub fn with_yaml(yaml: &str, folders: &[(&str, usize)]) -> Project {
    let project = with_folders(folders);
    project.write("set/data.yaml", yaml);
    project
}

#[track_caller]
pub fn assert_split(project: &Project, train: usize, valid: usize) -> Run {
    let run = project.succeed(INIT);
    let counts = ["p/train.txt", "p/valid.txt"].map(|list| project.text(list).lines().count());
    assert_eq!(counts, [train, valid], "{}", run.stderr);
    run
}

#[test]
fn a_path_that_exists_as_written_beats_its_ending() {
    let folders = [("set/train", 2), ("set/val", 1), ("big/train", 5), ("big/val", 3)];
    assert_split(&with_yaml("train: [train, ../big/train]\nval: ../big/val", &folders), 7, 3);
    let run = assert_split(&with_yaml("path: ../big\ntrain: train\nval: val", &folders), 5, 3);
    assert_warns(&run, &["left out (3)", "set/train/0.png"]);
}

#[test]
fn a_missing_windows_folder_is_not_taken_for_the_bare_images() {
    let yaml = "train: C:\\set\\train\\images\nval: C:\\set\\valid\\images";
    let project = with_yaml(yaml, &[("set/train/images", 5), ("set/images", 3)]);
    project.refuses(INIT, &["`val:` names", "not here"]);
    // With no other labelled images, there is nothing that it could have meant.
    let run = assert_split(&with_yaml(yaml, &[("set/train/images", 5)]), 4, 1);
    assert_warns(&run, &["`val:` names", "not here"]);
}

#[test]
fn two_entries_for_one_folder_are_refused_unless_they_state_no_split() {
    let folders = [("set/all", 5)];
    for yaml in ["train: [all, /gone/all]", "train: /a/all\nval: /b/all"] {
        with_yaml(yaml, &folders).refuses(INIT, &["data.yaml", "both lead to set/all"]);
    }
    assert_split(&with_yaml("train: all\nval: all", &folders), 4, 1);
}

#[test]
fn keys_have_any_case_and_names_stay_text() {
    let yaml = "Train: Train.txt\nValidation: b\ntest: null\nNC: 5\nNames: [007, 0x1F, True, 1.50]";
    let project = with_yaml(yaml, &[("set/a", 2), ("set/b", 3)]);
    project.write("set/Train.txt", "data/a/0.png\ndata/a/1.png\n");
    project.refuses(INIT, &["`nc:` is 5", "4 names"]);
    project.edit("set/data.yaml", "NC: 5", "NC: 4");
    assert_eq!(warnings(&assert_split(&project, 2, 3)), [""; 0]);
    assert_eq!(project.text("p/obj.names"), "007\n0x1F\nTrue\n1.50\n");
}

#[test]
fn keypoints_are_refused() {
    with_yaml("train: a\nkpt_shape: [4, 3]", &[("set/a", 2)]).refuses(INIT, &["keypoints"]);
}

#[test]
fn files_of_names_must_begin_alike_and_the_longest_counts() {
    let project = with_folders(&[("set/train", 2), ("set/val/day2", 2)]);
    project.write("set/train/classes.txt", "cat\n");
    project.write("set/val/day2/classes.txt", "dog\ncat\n");
    project.refuses(INIT, &["day2/classes.txt", "class 0 is `dog` here, but `cat` in set/obj"]);
    project.write("set/val/day2/classes.txt", "cat\ndog\nfox\n");
    assert_split(&project, 2, 2);
    assert_eq!(project.text("p/obj.names"), "cat\ndog\nfox\n");
}

#[test]
fn labelled_images_that_are_left_out_draw_one_warning() {
    let project =
        with_folders(&[("set/train", 3), ("set/val", 1), ("set/more", 1), ("set/test", 2)]);
    project.relocate("set/train/2.png", "set/train/2.HEIC");
    project.write("set/train/0.heic", "the original of 0.png");
    let parts = ["(2)", "more/0.png (in neither set)", "2.HEIC (another format)"];
    assert_warns(&assert_split(&project, 2, 1), &parts);
}

#[test]
fn the_subfolders_of_cvat_and_coco_divide() {
    for [train, valid, test] in [
        ["set/obj_Train_data", "set/obj_Validation_data", "set/obj_Test_data"],
        ["set/images/train2017", "set/images/val2017", "set/images/test2017"],
    ] {
        let project = with_folders(&[(train, 2), (valid, 3), (test, 4)]);
        assert_eq!(warnings(&assert_split(&project, 2, 3)), [""; 0]);
    }
}

#[test]
fn lists_divide_also_when_they_come_from_another_machine() {
    for (valid, data) in [("valid.txt", ""), ("test.txt", "train=data/train.txt\nvalid=test.txt")] {
        let project = with_folders(&[("set/obj", 4)]);
        project.write("set/obj.data", data);
        project.write("set/train.txt", "data/obj/3.png\n");
        project.write(&format!("set/{valid}"), "obj/0.png\nC:\\obj\\1.png\n/content/obj/2.png\n");
        assert_eq!(warnings(&assert_split(&project, 1, 3)), [""; 0]);
        assert_eq!(listed(&project, "p/train.txt"), ["obj/3.png".to_owned()].into());
    }
}

#[test]
fn a_stale_list_and_the_labels_of_a_train_divide_nothing() {
    let project = with_folders(&[("set", 5)]);
    project.relocate("set/0.png", "set/train.png");
    project.relocate("set/0.txt", "set/train.txt");
    project.write("set/valid.txt", "gone.jpg\n");
    assert_warns(&assert_split(&project, 4, 1), &["valid.txt", "no image of this list is here"]);
}

#[test]
fn a_description_one_folder_down_is_named() {
    let project = with_folders(&[("set/export/train", 2)]);
    project.write("set/export/data.yaml", "train: train");
    project.refuses(INIT, &["set/export/data.yaml", "run init on set/export"]);
}

#[test]
fn unreadable_images_are_left_out_unless_they_are_most() {
    let project = with_folders(&[("set", 3)]);
    let pointer = "version https://git-lfs.github.com/spec/v1\n";
    project.write("set/0.png", pointer);
    assert_warns(&assert_split(&project, 1, 1), &["cannot be read", "set/0.png"]);
    project.write("set/1.png", pointer);
    project.refuses("detector init set", &["2 of 3 images", "git lfs pull"]);
}

#[test]
fn a_data_file_gives_its_own_names_and_may_have_comments() {
    let project = with_folders(&[("set/a", 4)]);
    project.write("set/one.txt", "a/0.png\na/1.png\n");
    project.write("set/two.txt", "a/2.png\na/3.png\n");
    project.write("set/mine.txt", "ant\nbee\n");
    project.write("set/obj.data", "train=one.txt #50%\nvalid=two.txt #50%\nnames=data/mine.txt");
    assert_eq!(warnings(&assert_split(&project, 2, 2)), [""; 0]);
    assert_eq!(project.text("p/obj.names"), "ant\nbee\n");
    project.write("set/a/classes.txt", "bee\nant\n");
    project.refuses("detector init set -out_dir q", &["class 0 is `bee` here"]);
}

#[test]
fn validation_that_is_empty_unlabelled_or_trained_on_is_not_taken_in_silence() {
    let folders = [("set/all/train", 5), ("set/all/val", 2)];
    with_yaml("train: all/train\nval: ''", &folders).refuses(INIT, &["all/val/0.png", "no set"]);
    let run = assert_split(&with_yaml("train: all\nval: all/val", &folders), 5, 2);
    assert_warns(&run, &["training images are left out", "(2)"]);
    let project = with_yaml("train: all/train\nval: all/val", &folders);
    for index in 0..2 {
        std::fs::remove_file(project.path(&format!("set/all/val/{index}.txt"))).unwrap();
    }
    assert_warns(&assert_split(&project, 4, 1), &["no validation image has a label file"]);
}

#[test]
fn lists_divide_with_a_prefix_in_a_subfolder_or_with_bare_names() {
    for (list, line) in [
        ("2007_ROLE.txt", "obj/N.png"),
        ("autosplit_ROLE.txt", "./obj/N.png"),
        ("ROLE-pets.list", "D:\\photos\\N.jpg"),
        ("lists/ROLE.txt", "obj/N.png"),
        ("ImageSets/Main/ROLE.txt", "N"),
    ] {
        let project = with_folders(&[("set/obj", 6)]);
        for (role, images) in [("train", 0..2), ("val", 2..5), ("trainval", 0..5), ("test", 5..6)] {
            let lines = images.map(|index| line.replace('N', &index.to_string()) + "\n");
            project
                .write(&format!("set/{}", list.replace("ROLE", role)), lines.collect::<String>());
        }
        assert_eq!(warnings(&assert_split(&project, 2, 3)), [""; 0], "{list}");
        assert_eq!(
            listed(&project, "p/train.txt"),
            ["obj/0.png", "obj/1.png"].map(String::from).into()
        );
    }
}

#[test]
fn a_test_set_is_left_out_also_when_nothing_names_the_training_set() {
    assert_split(&with_folders(&[("set/photos", 5), ("set/test", 3)]), 4, 1);
    assert_split(
        &with_folders(&[("set/cars_train", 2), ("set/cars_val", 3), ("set/cars_test", 4)]),
        2,
        3,
    );
    assert_split(&with_folders(&[("set/train_station", 3), ("set/test_tube", 2)]), 4, 1);
    let project = with_folders(&[("set/obj", 6)]);
    project.write("set/val.txt", "obj/0.png\nobj/1.png");
    project.write("set/test.txt", "obj/2.png");
    assert_split(&project, 3, 2);
}

#[test]
fn labels_without_an_image_are_counted_by_init_and_check() {
    for (images, labels) in
        [("set/images", "set/labels"), ("set", "set"), ("set/a", "set/a/labels")]
    {
        let project = Project::empty();
        add_images(&project, images, labels, 6);
        project.write(&format!("{labels}/classes.txt"), "cat\ndog");
        for index in 3..6 {
            std::fs::remove_file(project.path(&format!("{images}/{index}.png"))).unwrap();
        }
        let parts = ["label files have no image (3)", &format!("{labels}/3.txt")];
        assert_warns(&assert_split(&project, 2, 1), &parts);
        assert_has(&project.succeed("detector check p/obj.data").stdout, &parts);
    }
}

#[test]
fn no_list_is_pointed_to_that_was_not_written() {
    let project = with_folders(&[("set", 5)]);
    project.write("set/0.txt", "0 0.5 0.5 0 0");
    let run = assert_split(&project, 4, 1);
    assert_warns(&run, &["zero size", "set/0.txt:1"]);
    assert!(!run.stderr.contains("bad_label.list"));
}

#[test]
fn what_pyyaml_reads_and_writes_is_read() {
    let paths = "train: a\nval: b\n";
    for yaml in [
        format!("{paths}names: ['cat',\n'sea lion']"),
        format!("{paths}names: [\n  cat,\n  sea lion,\n]#end"),
        format!("{paths}names: {{0: cat,\n1: \"sea\nlion\"\n}}"),
        format!("train: old\nnames: [dog]\n{paths}names: {{1: fox, 0: cat, 1: sea lion}}"),
        "base: &base {train: a, val: old, names: [cat, sea lion]}\n<<: *base\nval: b".to_owned(),
        format!(
            "{paths}x: &id001\n- cat\n- sea lion\ny: [{}]\nnames: *id001",
            "*id001, ".repeat(9)
        ),
        format!(
            "{paths}nc: !!int '2'\nnames: !!python/tuple [cat, sea lion]\x1b\ndownload: |\n  a"
        ),
        "train: !!python/object/apply:pathlib.PosixPath\n- .\n- a\nval: b\nnames: [cat, sea lion]"
            .to_owned(),
    ] {
        let project = with_yaml(&yaml, &[("set/a", 2), ("set/b", 1)]);
        assert_eq!(warnings(&assert_split(&project, 2, 1)), [""; 0], "{yaml}");
        assert_eq!(project.text("p/obj.names"), "cat\nsea lion\n", "{yaml}");
    }
}

#[test]
fn a_broken_description_is_refused_under_any_name() {
    for (yaml, cause) in [
        ("train: a\nnames: ['cat]", "not valid YAML"),
        ("train: a\nnames: [!cat, dog]", "quotes"),
        ("train: a\nval: {images: b}", "`val:` cannot be read"),
    ] {
        let project = with_folders(&[("set/a", 2)]);
        project.write("set/pets.yaml", yaml);
        project.refuses(INIT, &["pets.yaml", cause]);
    }
}

#[test]
fn a_yaml_tag_before_a_comma_is_an_ordinary_error() {
    for names in [
        "['cat'!, 'dog']",
        "[\"cat\"!,\"dog\"]",
        "{0: 'cat'!x, 1: dog}",
        "{\"0\":!, 1: dog}",
        "[[cat]!!str, dog]",
        "['a #b', !, dog]",
        "['cat'!<a,b>, dog]",
    ] {
        let run = with_yaml(&format!("train: a\nnames: {names}"), &[("set/a", 2)]).fail(INIT);
        assert_has(&run.stderr, &["data.yaml:2", "`!`", "put the whole value in quotes"]);
        assert!(!run.stderr.contains("internal error"), "{names}: {}", run.stderr);
    }
}

#[test]
fn an_exclamation_mark_before_a_comma_may_be_part_of_a_name() {
    let yaml = "train: a\nval: b\nnames: [stop!, 'go !, now'] # a !, b";
    let project = with_yaml(yaml, &[("set/a", 2), ("set/b", 1)]);
    assert_split(&project, 2, 1);
    assert_eq!(project.text("p/obj.names"), "stop!\ngo !, now\n");
}

#[test]
fn nc_numbers_the_classes_if_nothing_names_them() {
    let project = Project::empty();
    add_images(&project, "set/a", "set/a", 2);
    project.write("set/data.yaml", "train: a\nnc: 3");
    assert_split(&project, 1, 1);
    assert_eq!(project.text("p/obj.names"), "class_0\nclass_1\nclass_2\n");
}

#[test]
fn joined_words_and_other_words_for_validation_divide() {
    for names in [
        ["trainset", "valset", "testset"],
        ["TrainImages", "ValImages", "TestImages"],
        ["train", "dev", "test"],
        ["train", "eval", "test"],
    ] {
        let [train, valid, test] = names.map(|name| format!("set/{name}"));
        assert_split(&with_folders(&[(&train, 2), (&valid, 3), (&test, 4)]), 2, 3);
    }
    for [train, valid] in [["trainlist.txt", "vallist.txt"], ["train.part", "val.part"]] {
        let project = with_folders(&[("set", 5)]);
        project.write(&format!("set/{train}"), "0.png\n1.png\n");
        project.write(&format!("set/{valid}"), "2.png\n3.png\n4.png\n");
        assert_split(&project, 2, 3);
    }
}

#[test]
fn a_list_or_folder_that_may_be_part_of_a_split_is_never_passed_over() {
    let project = with_folders(&[("set", 5)]);
    project.write("set/all.txt", "0.png\n1.png\n2.png\n3.png\n4.png\n");
    project.write("set/5k.txt", "3.png\n4.png\n");
    project.refuses(INIT, &["set/5k.txt", "val.txt"]);
    project.write("set/trainvalno5k.txt", "0.png\n1.png\n2.png\n");
    project.refuses(INIT, &["set/3.png", "in no set"]);
    project.relocate("set/5k.txt", "set/val.txt");
    assert_split(&project, 3, 2);

    let project = with_folders(&[("set/train", 3), ("set/holdout", 2)]);
    project.refuses(INIT, &["set/holdout/0.png", "in no set"]);
    let project = with_folders(&[("set", 5)]);
    project.write("set/all.txt", "0.png\n1.png\n2.png\n3.png\n4.png\n");
    assert_split(&project, 4, 1);
}
