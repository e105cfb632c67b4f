//! The backbones' sections. `import::backbone` tests whole networks of them.

use crate::error::Result;
use crate::format::cfg::Cfg;
use crate::model::{Model, Role};

fn parse(words: &str) -> Result<Model> {
    let text = format!("[net] width=32 height=32 {words}").replace(' ', "\n");
    Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.as_bytes())?)
}

#[test]
fn a_stage_is_numbered_among_those_of_its_kind_and_is_not_scaled() {
    let model = parse(
        "channels=3 width_multiple=0.5 [stem] backbone=resnet filters=20 [resnet] filters=20 \
         [route] layers=-1 [resnet] filters=20 stride=2",
    );
    let tensors = model.unwrap().parameters.tensors;
    let filters = tensors.iter().filter(|tensor| tensor.role == Role::Filters);
    assert!(filters.clone().all(|tensor| tensor.shape[0] == 20));
    assert_eq!(
        filters.map(|tensor| &tensor.name).collect::<Vec<_>>(),
        [
            "0.conv1.weight",
            "1.layer1.0.conv1.weight",
            "1.layer1.0.conv2.weight",
            "3.layer2.0.downsample.0.weight",
            "3.layer2.0.conv1.weight",
            "3.layer2.0.conv2.weight",
        ]
    );
    assert!(tensors.iter().any(|tensor| tensor.name == "3.layer2.0.downsample.1.running_var"));
}

/// The published figure is 4.5 billion multiplications and as many additions, at 224.
#[test]
fn swin_t_has_its_published_operations() {
    let stages = [(96, 2, 1), (192, 2, 2), (384, 6, 2), (768, 2, 2)]
        .map(|(c, n, stride)| format!("[swin]\nfilters={c}\nrepeats={n}\nstride={stride}\n"));
    let text = "[net]\nwidth=224\nheight=224\nchannels=3\n[stem]\nbackbone=swin\nfilters=96\n";
    let text = text.to_owned() + &stages.concat();
    let model = Model::from_cfg(&Cfg::parse("net.cfg".as_ref(), text.as_bytes()).unwrap()).unwrap();
    let flops: f64 = model.layers.iter().map(|layer| layer.flops).sum();
    assert_eq!((flops / 2e8).round(), 45.0);
}

#[test]
fn faulty_sections_are_refused_with_a_remedy() {
    for (words, message) in [
        ("[stem] filters=8", "has no backbone="),
        ("[stem] backbone=resent filters=8", "did you mean backbone=resnet?"),
        ("[maxpool] [stem] backbone=swin filters=8", "make it the first layer"),
        ("[stem] backbone=swin filters=8 mean=0.5,0.5", "2 values, for channels=3"),
        ("[stem] backbone=swin filters=8 std=0", "std is out of range"),
        ("[resnet] filters=8 stride=3", "stride=3 is out of range"),
        ("[mobilenet] filters=8", "the inner width of each block"),
        ("[mobilenet] filters=8 hidden=8,0", "the inner width of each block"),
        ("[mobilenet] filters=8 hidden=8 size=4", "use an odd size"),
        ("[convnext] filters=8", "set filters=3, or stride=2"),
        ("[convnext] filters=3 drop_path=1", "drop_path is out of range"),
        ("[swin] filters=3 drop_path=0,0,0", "drop_path is out of range"),
        ("[swin] filters=3 size=17", "size=17 is out of range"),
        ("[swin] filters=3 heads=2", "2 heads cannot share 3 channels"),
    ] {
        let error = parse(&format!("channels=3 {words}")).unwrap_err();
        assert!(error.has_remedy() && error.to_string().contains(message), "{error}");
    }
}
