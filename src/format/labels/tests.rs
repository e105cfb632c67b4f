use super::*;

const FIRST: Truth = Truth { rect: Rect::new(0.5, 0.25, 0.125, 0.001), class: 1 };

fn read_text(text: &str, clean: bool) -> (Vec<Truth>, Vec<&'static Problem>) {
    let (mut truths, mut findings) = (Vec::new(), Findings::default());
    parse(
        Path::new("a.txt"),
        text.as_bytes(),
        Rules { classes: 3, clean },
        &mut truths,
        &mut findings,
    );
    (truths, findings.groups().iter().map(|group| group.problem).collect())
}

#[test]
fn spellings_and_separators_give_the_same_box() {
    for text in [
        "1 0.5 0.25 0.125 0.001",
        "1.0\t.5\t2.5e-1\t1.25E-01\t1e-3\t",
        "1.000000000000000000e+00  0.5\u{a0}0.25 0.125 0.001 # a cell",
        "1,0.5,0.25,0.125,0.001,,\n,,,,",
        "1, 0.5, 0.25, 0.125, 0.001",
        "1 , 0.5 , 0.25 , 0.125 , 0.001",
        "1 0.5,0.25,0.125,0.001",
        "class id,x center,y center,width,height\n1,0.5,0.25,0.125,0.001",
        "h w y x class\n0.001 0.125 0.25 0.5 1",
        "image;X Center;Y Center;Width;Height;Label\na.jpg;0,5;0,25;0,125;0,001;1",
        "1;0.5;0.25;0.125;0.001;",
        "1; 0,5; 0,25; 0,125; 0,001",
        "1 0,5 0,25 0,125 0,001",
        "1,\"0,5\",\"0,25\",\"0,125\",\"0,001\"",
        "# made by a tool\nLabels\nclass x_center y_center width height\n1 0.5 0.25 0.125 0.001",
    ] {
        assert_eq!(read_text(text, true), (vec![FIRST], vec![]), "{text}");
    }
    assert_eq!(read_text("", true), (vec![], vec![]));
    assert_eq!(read_text("class,x,y,w,h", true), (vec![], vec![]));
}

#[test]
fn extra_values_are_understood() {
    for extra in ["0.93", "17", "cat"] {
        let read = read_text(&format!("1 0.5 0.25 0.125 0.001 {extra}"), true);
        assert_eq!(read, (vec![FIRST], vec![&EXTRA_COLUMN]));
    }
    let triangle = read_text("1 0.4375 0.2495 0.5625 0.25 0.5 0.2505", true);
    assert_eq!(triangle, (vec![FIRST], vec![&POLYGON]));
    let on_one_line = read_text(&"1 0.5 0.25 0.125 0.001 ".repeat(2), true);
    assert_eq!(on_one_line, (vec![FIRST; 2], vec![&DUPLICATE, &SEVERAL_BOXES]));
}

#[test]
fn the_rest_of_the_file_tells_boxes_from_a_polygon() {
    let both = "0 0.8 0.7 0.9 0.7 1 0.8 0.95 0.9 0.9 1 0.85 0.95 0.8 0.9\n";
    let (truths, problems) = read_text(both, false);
    assert_eq!((truths.len(), problems), (3, vec![&BOXES_OR_POLYGON]));
    let (truths, problems) = read_text(&both.replacen(" 1 ", " 2 ", 1), false);
    assert_eq!((truths.len(), problems), (3, vec![&SEVERAL_BOXES]));

    let polygons = format!("{both}1 0.1 0.1 0.3 0.1 0.2 0.3");
    let (truths, problems) = read_text(&polygons, true);
    assert_eq!((truths.len(), &problems), (2, &vec![&POLYGON]));
    assert_eq!((truths, problems), read_text(&polygons.replace(" 1 ", " 1.0 "), true));
}

#[test]
fn what_cannot_be_trusted_is_an_error() {
    for (text, problem) in [
        ("1 320 240 50 60", &PIXELS),
        ("1 0.5 0.5 0.1 0.1 0.93 2", &FAR_POINTS),
        ("1 0.5 0.5 0.1 0.1 0.93 -1", &FAR_POINTS),
        ("1 10 10 30 10 20 30", &FAR_POINTS),
        ("cat 0.5 0.5 0.1 0.1", &CLASS_NAME),
        ("3 0.5 0.5 0.1 0.1", &CLASS_RANGE),
        ("-1 0.5 0.5 0.1 0.1", &CLASS_RANGE),
        ("1 nan 0.5 0.1 0.1", &NOT_A_NUMBER),
        ("0.5 0.5 0.1 0.1 1", &OTHER_COLUMNS),
        ("0 1 0.5 0.5 0.1 0.1", &OTHER_COLUMNS),
        ("class xmin ymin xmax ymax", &OTHER_COLUMNS),
        ("class id,x min,y min,x max,y max", &OTHER_COLUMNS),
        ("class y x h size", &OTHER_COLUMNS),
        ("class y x h w\n1 0.5 0.5 0.1 0.1 0.9", &MALFORMED),
        ("1 0.5 0.5 0.1", &MALFORMED),
        ("1 0,1 0,1 0,1", &MALFORMED),
        ("1,0.5,,0.5,0.1,0.1", &MALFORMED),
        ("cat\ndog", &MALFORMED),
        ("<?xml version=\"1.0\"?>", &UNREADABLE),
    ] {
        for clean in [true, false] {
            assert_eq!(read_text(text, clean), (vec![], vec![problem]), "{text}");
        }
    }
}

#[test]
fn training_gets_cleaned_boxes_and_map_gets_them_as_they_stand() {
    let text = "0 0.875 0.5 0.5 0.5\n0 0.5 0.5 0 0.1\n0 1.5 0.5 0.1 0.1\n0 0 0 0.1 0.1";
    let clipped = Truth { rect: Rect::from_edges(0.625, 0.25, 1.0, 0.75), class: 0 };
    assert_eq!(read_text(text, true), (vec![clipped], vec![&NO_SIZE, &OUTSIDE, &CLIPPED]));
    let (truths, problems) = read_text(text, false);
    assert_eq!((truths.len(), truths[0].rect.w, problems), (4, 0.5, vec![]));
}

#[test]
fn boxes_are_written_in_darknets_layout() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(file.path(), &[FIRST]).unwrap();
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "1 0.5000 0.2500 0.1250 0.0010\n");
}
