//! Our own pixel loops against the OpenCV calls that Darknet makes.

use super::*;
use crate::image::{
    Area, Blur, Canvas, ColourShift, Crop, DecodeRequest, Header, Orientation, Warp,
};
use crate::image::{VideoReader, VideoSource, VideoWriter, decode, resize_pixels};
use opencv::core::{self, Mat, Scalar, Vector};
use opencv::prelude::*;
use opencv::{imgcodecs, imgproc};

fn mat(picture: &Picture) -> Mat {
    let row = Mat::from_slice(picture.data()).unwrap();
    row.reshape(picture.channels() as i32, picture.size().height as i32)
        .unwrap()
        .try_clone()
        .unwrap()
}

fn made(make: impl FnOnce(&mut Mat) -> opencv::Result<()>) -> Mat {
    let mut result = Mat::default();
    make(&mut result).unwrap();
    result
}

fn resized(source: &Mat, size: Size) -> Mat {
    made(|out| {
        imgproc::resize_def(source, out, core::Size::new(size.width as i32, size.height as i32))
    })
}

fn rendered(source: &Picture, warp: Warp, fill: [u8; 4]) -> Picture {
    let mut result = Picture::new(warp.size, source.channels(), 0);
    let mut canvas = Canvas::new(result.data_mut(), warp.size, source.channels());
    warp.render(source.pixels(), fill, &Area::whole(warp.size), &mut canvas);
    result
}

#[test]
fn resizing_is_within_one_level() {
    let mut rng = Rng::new(1, Purpose::TestData, &[]);
    for case in 0..60 {
        let mut size =
            || Size::new(1 + rng.below(if case < 6 { 1200 } else { 60 }), 1 + rng.below(40));
        let (source, size) = (speckled(size(), [1, 3, 4][case % 3], case as u64), size());
        let mut ours = vec![0; size.area() * source.channels()];
        resize_pixels(source.pixels(), size, &mut ours);
        assert!(
            greatest_difference(&ours, resized(&mat(&source), size).data_bytes().unwrap()) <= 1
        );
    }
}

#[test]
fn an_overhanging_crop_is_a_padded_copy_resized() {
    let (source, size) = (speckled(Size::new(50, 40), 3, 1), Size::new(37, 71));
    let fill = Scalar::new(10.0, 200.0, 90.0, 0.0);
    let padded = made(|out| {
        core::copy_make_border(&mat(&source), out, 0, 9, 12, 0, core::BORDER_CONSTANT, fill)
    });
    let window = padded.roi(core::Rect::new(0, 5, 55, 44)).unwrap().try_clone().unwrap();
    let crop = Crop { left: -12, top: 5, size: Size::new(55, 44) };
    let ours = rendered(&source, Warp { crop, size, colour: ColourShift::NONE }, [10, 200, 90, 0]);
    assert!(greatest_difference(ours.data(), resized(&window, size).data_bytes().unwrap()) <= 1);
}

#[test]
fn turns_are_opencv_s() {
    let source = speckled(Size::new(7, 5), 3, 1);
    for (turns, code) in
        (1..).zip([core::ROTATE_90_CLOCKWISE, core::ROTATE_180, core::ROTATE_90_COUNTERCLOCKWISE])
    {
        let oriented = source.pixels().oriented(Orientation::clockwise(turns));
        let mut ours = vec![0; source.data().len()];
        resize_pixels(oriented, oriented.size(), &mut ours);
        assert_eq!(ours, made(|out| core::rotate(&mat(&source), out, code)).data_bytes().unwrap());
    }
}

#[test]
fn colour_shifts_are_within_one_level() {
    let size = Size::new(128, 128);
    let mut source = speckled(size, 3, 1);
    source.data_mut()[..12].copy_from_slice(&[0, 0, 0, 255, 255, 255, 255, 255, 0, 1, 0, 1]);
    for (hue, saturation, exposure) in [(0.07, 1.43, 0.71), (-0.09, 0.69, 1.37), (0.9, 1.0, 1.0)] {
        let mut hsv =
            made(|out| imgproc::cvt_color_def(&mat(&source), out, imgproc::COLOR_RGB2HSV));
        for [h, s, v] in hsv.data_bytes_mut().unwrap().as_chunks_mut().0 {
            *h = (f32::from(*h) + 179.0 * hue).round().rem_euclid(180.0) as u8;
            *s = (f32::from(*s) * saturation).round_ties_even() as u8;
            *v = (f32::from(*v) * exposure).round_ties_even() as u8;
        }
        let theirs = made(|out| imgproc::cvt_color_def(&hsv, out, imgproc::COLOR_HSV2RGB));
        let (crop, colour) = (
            Crop { left: 0, top: 0, size },
            ColourShift { hue, hue_factor: 1.0, saturation, exposure },
        );
        let ours = rendered(&source, Warp { crop, size, colour }, [0; 4]);
        assert!(greatest_difference(ours.data(), theirs.data_bytes().unwrap()) <= 1);
    }
}

#[test]
fn blur_is_within_one_level() {
    for (width, channels, radius) in
        [(100, 3, 8), (30, 1, 1), (30, 4, 2), (30, 3, 3), (30, 3, 4), (6, 3, 8)]
    {
        let (size, side) = (Size::new(width, 24), 2 * radius as i32 + 1);
        let source = speckled(size, channels, 1);
        let mut ours = vec![0; source.data().len()];
        let mut canvas = Canvas::new(&mut ours, size, channels);
        Blur::new(width).apply(source.pixels(), radius, &Area::whole(size), &mut canvas);
        let theirs = made(|out| {
            imgproc::gaussian_blur_def(&mat(&source), out, core::Size::new(side, side), 0.0)
        });
        assert!(greatest_difference(&ours, theirs.data_bytes().unwrap()) <= 1, "radius {radius}");
    }
}

#[test]
fn training_and_detection_see_the_same_jpeg() {
    let source = mat(&speckled(Size::new(75, 53), 3, 1));
    for setting in [
        imgcodecs::IMWRITE_JPEG_OPTIMIZE,
        imgcodecs::IMWRITE_JPEG_PROGRESSIVE,
        imgcodecs::IMWRITE_JPEG_RST_INTERVAL,
    ] {
        let mut file = Vector::new();
        imgcodecs::imencode(".jpg", &source, &mut file, &Vector::from_slice(&[setting, 1]))
            .unwrap();
        let header = Header::from_bytes(file.as_slice()).unwrap();
        for channels in [1, 3] {
            let request = DecodeRequest { channels, training: Some(header.size()) };
            let mut buffer = vec![0; request.buffer_bytes(&header)];
            decode(file.as_slice(), &header, request, usize::MAX, &mut buffer).unwrap();
            let (whole, _) = Picture::decode(file.as_slice(), channels).unwrap();
            assert_eq!(
                greatest_difference(request.view(&header, &buffer).stored(), whole.data()),
                0
            );
        }
    }
}

#[test]
fn a_format_that_only_opencv_knows_is_read() {
    let (source, mut file) = (painted(Size::new(8, 6), |_, _| [1, 2, 3]), Vector::new());
    imgcodecs::imencode_def(".ras", &mat(&source), &mut file).unwrap();
    assert_eq!(
        Picture::decode(file.as_slice(), 3).unwrap().0,
        painted(source.size(), |_, _| [3, 2, 1])
    );
}

#[test]
fn a_written_video_reads_back() {
    let (folder, size) = (tempfile::tempdir().unwrap(), Size::new(64, 48));
    let frames =
        [[200, 30, 30], [30, 200, 30], [30, 30, 200]].map(|colour| painted(size, |_, _| colour));
    for path in ["a.avi", "a.mp4"].map(|name| folder.path().join(name)) {
        let mut writer = VideoWriter::create(&path, size, 10.0).unwrap();
        frames.iter().for_each(|frame| writer.write(frame.pixels()).unwrap());
        assert!(writer.write(speckled(Size::new(8, 8), 3, 1).pixels()).is_err());
        drop(writer);
        let mut reader =
            VideoReader::open(&VideoSource::Named(path.to_str().unwrap().into())).unwrap();
        let mut frame = Picture::new(Size::default(), 3, 0);
        for written in &frames {
            assert!(reader.read(&mut frame).unwrap());
            assert!(greatest_difference(frame.data(), written.data()) <= 8);
        }
        assert_eq!((reader.read(&mut frame), reader.rate()), (Ok(false), 10.0));
    }
    assert!(VideoWriter::create(&folder.path().join("none/a.avi"), size, 10.0).is_err());
}

#[test]
#[ignore = "needs a display, such as xvfb-run gives"]
fn a_window_opens_and_waits_no_longer_than_asked() {
    let mut window = crate::image::Window::open("test").unwrap();
    window.show(speckled(Size::new(64, 48), 1, 1).pixels());
    assert_eq!(window.wait_for_key(Some(std::time::Duration::from_millis(250))), None);
}
