//! Parses a `.cfg` into `[sections]` of `key=value` lines. The `cfg` module interprets the keys.

pub use super::settings::{Section, Truncated, Value};
pub use super::spelling::nearest;

use super::limits;
use super::safetensors::has_safetensors_extension;
use super::text::{self, Kind, Line, quote};
use crate::error::{Error, Result};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const KIND: Kind = Kind::config_file("the cfg");

/// The keys of all sections. A key in the wrong section is not treated as a misspelling.
const KEYS: &str = "absolute activation adam adversarial_lr anchor_ratio anchors angle \
    antialiasing aspect assisted_excitation attention augment_speed augmentation b1 b2 backbone \
    badlabels_rejection_percentage batch batch_normalize best_metric beta1 beta_nms bias_match \
    bin_output binary bins block_activation blur bn_epsilon bn_momentum box_filters box_gain \
    burn_in burnin_update cbn channels class_branch class_filters class_gain class_scale classes \
    classfix clip clip_norm close_mosaic cls_normalizer contrastive contrastive_color \
    contrastive_jit_flip coord_scale coordconv coords counters_per_class cutmix decay \
    delta_normalizer depth_multiple dets_for_show dets_for_track dilation distance_gain \
    dont_update dontload dontloadscales dot drop_path dropblock dropblock_size_abs \
    dropblock_size_rel dynamic_minibatch ema_alpha ema_decay ema_ramp embedding_layer epochs eps \
    equidistant_point expansion exposure filters final_one_to_many_weight final_rate \
    first_activation flip flipped focal_loss freeze from gamma gaussian_noise grad_centr group_id \
    groups heads height hidden hsv_h hsv_h_mode hsv_s hsv_v hue ignore_thresh inputs iou_loss \
    iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps layers learning_rate \
    learning_rate_min letter_box letter_box_fill letter_box_stride log loss_scale map mask \
    mask_scale max max_batches max_chart_loss max_crop max_delta max_detections max_epochs \
    max_filters maxpool_depth maxpool_zero_nonmax mean min_crop mixup model_size momentum mosaic \
    mosaic_bound names new_coords nms nms_kind nms_threshold noobject_scale num \
    num_sigmas_reject_badlabels obj_normalizer object_scale objectness_balance objectness_gain \
    objectness_smooth one_to_many_weight one_to_one one_to_one_top_k onlyforward optimized_memory \
    optimizer out_channels overlap_power pad padding patience policy pools power probability \
    quarter_turns random rect repeats rescore residual resize resize_step reverse roll_first \
    rotate saturation scale scale_wh scale_x_y scales score_power seq_scales \
    sequential_subdivisions sgdr_cycle sgdr_mult share_index shift_small_maps show_details \
    show_receptive_field sim_thresh size sizes softmax sqrt squeeze std step steps stopbackward \
    stream stretch stretch_sway stride stride_x stride_y subdivisions sway thresh time_steps top_k \
    track track_ciou_norm track_history_size train_only_bn translate tree truth_thresh try_fix_nan \
    uc_normalizer unit unit_hidden unsupervised use_cuda_graph validation_margin vertical_flip \
    wait_stream warmup_bias_rate warmup_epochs warmup_min_batches warmup_momentum \
    weights_normalization weights_reject_freq weights_type width width_multiple \
    workspace_size_limit_mb xnor yolo_point zoom";

/// Keys that change the result, so that setting one in the wrong section is an error.
const NET_KEYS: &str = "augmentation batch best_metric block_activation blur bn_momentum burn_in \
    clip_norm close_mosaic decay depth_multiple ema_decay ema_ramp epochs exposure final_rate flip \
    freeze gaussian_noise height hsv_h hsv_h_mode hsv_s hsv_v hue letter_box letter_box_fill \
    max_batches max_filters mixup model_size momentum mosaic optimizer patience policy rect \
    saturation scales steps subdivisions translate warmup_bias_rate warmup_epochs \
    warmup_min_batches warmup_momentum width width_multiple zoom";
const HEAD_KEYS: &str = "ignore_thresh iou_loss jitter max random resize";

#[derive(Clone, Debug)]
pub struct Cfg {
    pub path: PathBuf,
    /// Never empty.
    pub sections: Vec<Section>,
}

impl Cfg {
    pub fn read(path: &Path) -> Result<Self> {
        if has_safetensors_extension(path) {
            return Err(Error::new("this safetensors file holds no cfg")
                .in_file(path)
                .remedy("if it is a backbone, `darknet import` makes a detector of it"));
        }
        Self::parse(path, KIND.open(path)?)
    }

    pub fn parse(path: &Path, source: impl Read) -> Result<Self> {
        let shared_path: Arc<Path> = path.into();
        let mut sections: Vec<Section> = Vec::new();
        text::lines_of(source, path, KIND, |Line { number, bytes }| {
            let (bytes, comment) = split_comment(bytes);
            if bytes.starts_with(b"[") || (bytes.ends_with(b"]") && !bytes.contains(&b'=')) {
                limits::check(sections.len(), limits::LAYERS, "layers")?;
                let name = section_name(bytes)?;
                sections.push(Section::new(name, number, shared_path.clone(), KEYS));
            } else if !bytes.is_empty() {
                let section = sections.last_mut().ok_or_else(|| outside_section_error(bytes))?;
                section.add(Line { number, bytes }, comment)?;
            }
            Ok(())
        })?;
        let Some((net, layers)) = sections.split_first_mut() else {
            return Err(Error::new("the cfg is empty").in_file(path));
        };
        layers.iter().for_each(|layer| net.flag_misplaced(NET_KEYS, layer));
        layers.last_mut().into_iter().for_each(|head| head.flag_misplaced(HEAD_KEYS, net));
        Ok(Self { path: path.to_owned(), sections })
    }

    /// The settings that count, without comments.
    pub fn to_text(&self) -> String {
        let section = |section: &Section| {
            let lines = values(section).map(|(key, value)| format!("{key}={value}\n"));
            format!("[{}]\n{}", section.name, lines.collect::<String>())
        };
        self.sections.iter().map(section).collect::<Vec<_>>().join("\n")
    }

    pub fn net_values(&self) -> impl Iterator<Item = (String, String)> {
        values(&self.sections[0])
    }

    /// Fails if building the network has not read this key of `[net]`, so that it has no effect.
    pub fn check_was_read(&self, key: &str) -> Result<()> {
        if self.sections[0].was_read(key) {
            return Ok(());
        }
        let remedy = match nearest(key, NET_KEYS.split(' ').chain(KEYS.split(' '))) {
            Some(meant) if !KEYS.split(' ').any(|known| known == key) => {
                format!("did you mean `{meant}`?")
            }
            _ => "-set takes the keys of [net] that this cfg's recipe uses".to_owned(),
        };
        Err(Error::new(format!("-set {} would have no effect", quote(key))).remedy(remedy))
    }
}

fn values(section: &Section) -> impl Iterator<Item = (String, String)> + use<> {
    section
        .pairs()
        .into_iter()
        .map(|(key, value)| (key.to_lowercase(), text::decode(&value).into()))
}

fn split_comment(line: &[u8]) -> (&[u8], &[u8]) {
    let starts_comment = |at: usize| {
        let follows_space = at == 0 || line[at - 1].is_ascii_whitespace();
        match &line[at..] {
            [b'#', ..] => true,
            [b'/', b'/', ..] => follows_space,
            // In `steps=4800;5400` the `;` is a wrong separator, and must not start a comment.
            [b';', rest @ ..] => {
                follows_space || !matches!(rest.trim_ascii_start(), [b'0'..=b'9' | b'-' | b'.', ..])
            }
            _ => false,
        }
    };
    let start = (0..line.len()).find(|&at| starts_comment(at)).unwrap_or(line.len());
    (text::trim(&line[..start]), &line[start..])
}

fn section_name(line: &[u8]) -> Result<String> {
    let line = text::decode(line);
    let name = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).ok_or_else(|| {
        Error::new(format!("{} is not a section header", quote(&line)))
            .remedy("write [name] alone on its line")
    })?;
    Ok(name.replace(text::is_space, "").to_lowercase())
}

fn outside_section_error(line: &[u8]) -> Error {
    Error::new(format!("{} stands before any section", quote(&text::decode(line))))
        .remedy("a cfg starts with [net]: check that this is the right file")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_section(text: &str) -> Section {
        Cfg::parse(Path::new("a.cfg"), text.as_bytes()).unwrap().sections.remove(0)
    }

    #[test]
    fn case_spaces_and_comments_do_not_matter() {
        let net = first_section(
            "; title\n[ Net ] # input\nBatch = 64 ; 32 on small cards\nlearning_rate=0,001\n\
             policy=steps#x\nsteps = 10, 20, ###P6\nscales=0,1\nwidth=\"416\" // pixels\n",
        );
        assert_eq!((net.name.as_str(), net.line), ("net", 2));
        assert_eq!(net.get("batch"), Ok(Some(64_i64)));
        assert_eq!(net.get("width"), Ok(Some(416_i64)));
        assert_eq!(net.get("learning_rate"), Ok(Some(0.001_f32)));
        assert_eq!(net.get("policy"), Ok(Some("steps".to_owned())));
        assert_eq!(net.list("steps"), Ok(Some(vec![10_i64, 20])));
        assert_eq!(net.list("scales"), Ok(Some(vec![0.0_f32, 1.0])));
        assert_eq!(net.warnings(), []);
    }

    #[test]
    fn lines_that_nobody_reads_are_warned_of() {
        let net = first_section("[net]\nbatch=1\nbatch=2\nbacth=3\nTraining\nclip=1\nzebra=1");
        assert_eq!((net.get("batch"), net.get::<i64>("flip")), (Ok(Some(1_i64)), Ok(None)));
        let expected = [
            "a.cfg:3: `batch` is set twice; the first, on line 2, counts",
            "a.cfg:4: unknown key `bacth` is ignored; `batch` on line 2 counts",
            "a.cfg:5: `Training` sets nothing; write settings as key=value",
            "a.cfg:6: `clip` has no effect here",
            "a.cfg:7: unknown key `zebra` is ignored",
        ];
        assert_eq!(net.warnings().iter().map(Error::to_string).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_broken_line_is_an_error_for_whoever_asks_for_its_key() {
        for (line, key, words) in [
            ("learning_rat=1", "learning_rate", "did you mean `learning_rate`?"),
            ("letterbox=1", "letter_box", "did you mean `letter_box`?"),
            ("width: 3", "width", "key=value"),
            ("widht 3", "width", "key=value"),
            ("hue=", "hue", "has no value"),
        ] {
            let net = first_section(&format!("[net]\n{line}"));
            assert_eq!(net.get::<f32>("learning_rate_min"), Ok(None));
            let error = net.get::<f32>(key).unwrap_err().to_string();
            assert!(error.starts_with("a.cfg:2: ") && error.contains(words), "{error}");
        }
    }

    #[test]
    fn a_header_that_lost_a_bracket_is_refused() {
        for header in ["[maxpool", "maxpool]"] {
            let error = Cfg::parse(Path::new("a.cfg"), format!("[net]\n{header}").as_bytes());
            assert!(error.unwrap_err().to_string().contains("is not a section header"));
        }
    }

    #[test]
    fn lists_with_other_separators_are_not_misread() {
        for list in
            ["4800 5400", "4800;5400", "4800; 5400", "4800 ; 5400 # late", "4800,,5400", ","]
        {
            let error = first_section(&format!("[net]\nsteps={list}")).list::<i64>("steps");
            assert!(error.unwrap_err().to_string().starts_with("a.cfg:2: "), "{list}");
        }
    }

    #[test]
    fn a_semicolon_starts_a_comment_where_it_cannot_be_a_separator() {
        let net = first_section("[net]\nsteps=4800 ; was 5400\nbatch=1 ; 64\n; 64");
        assert_eq!(
            (net.list("steps"), net.get("batch")),
            (Ok(Some(vec![4800_i64])), Ok(Some(1_i64)))
        );
    }

    /// Darknet's reading of a number: spaces dropped, then the longest prefix that parses.
    fn darknet_number(text: &str) -> f32 {
        let text = text.replace(' ', "");
        (1..=text.len()).rev().find_map(|end| text[..end].parse().ok()).unwrap()
    }

    #[test]
    #[ignore = "needs the reference data"]
    fn reference_data_published_cfgs_give_darknets_numbers() {
        let folder = crate::shared::path("cfg");
        let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let cfgs: Vec<_> = paths.filter(|path| path.extension() == Some("cfg".as_ref())).collect();
        assert_eq!(cfgs.len(), 54);
        for path in cfgs {
            let mut sections = Cfg::read(&path).unwrap().sections.into_iter();
            let mut section = None;
            for (line, number) in std::fs::read_to_string(&path).unwrap().lines().zip(1..) {
                if line.starts_with('[') {
                    section = sections.next();
                }
                let Some((key, value)) = line.split_once('=') else { continue };
                let (key, is_word) = (key.trim(), value.trim().starts_with(char::is_alphabetic));
                // Keys missing from `KEYS` belong to unsupported sections.
                let is_known = KEYS.split(' ').any(|known| known.eq_ignore_ascii_case(key));
                if let Some(section) =
                    section.as_ref().filter(|s| is_known && s.line_of(key) == number && !is_word)
                {
                    let expected = value.split(',').map(darknet_number).collect();
                    let lacks_comma = value.contains("45    61");
                    assert_eq!(section.list(key).ok(), (!lacks_comma).then_some(Some(expected)));
                }
            }
        }
    }
}
