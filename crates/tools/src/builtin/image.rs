//! Fitting an image to every provider's limits as it enters a session, so that no later request can fail on it.

use std::io::Cursor;

use anyhow::{Context, Result};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, codecs::jpeg::JpegEncoder};

use crate::{Output, Picture};

/// Anthropic's limit once a request has more than twenty images.
const MAX_SIDE: u32 = 2000;
/// 4.5 MiB in base64.
const MAX_BYTES: usize = 3_538_944;
const MAX_PIXELS: u64 = 100_000_000;

/// `None` if the bytes are not a PNG, JPEG, GIF or WebP image.
pub fn show(name: &str, bytes: &[u8]) -> Result<Option<Output>> {
    let Some(format) = image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled) else { return Ok(None) };
    let fitted = fit(bytes, format).with_context(|| format!("Cannot show {name}; convert it to a smaller PNG first"));
    let (bytes, format, size) = fitted?;
    let picture = Picture { name: name.to_owned(), media_type: format.to_mime_type(), bytes };
    Ok(Some(Output { pictures: vec![picture], ..Output::ok(format!("The image {name}, {size}.")) }))
}

/// An image that came with a prompt, or from a server.
pub fn picture(name: &str, bytes: &[u8]) -> Result<Picture> {
    show(name, bytes)?
        .and_then(|output| output.pictures.into_iter().next())
        .context("it is not a PNG, JPEG, GIF or WebP image")
}

fn fit(bytes: &[u8], format: ImageFormat) -> Result<(Vec<u8>, ImageFormat, String)> {
    let mut decoder = ImageReader::with_format(Cursor::new(bytes), format).into_decoder()?;
    let (width, height) = decoder.dimensions();
    anyhow::ensure!(u64::from(width) * u64::from(height) <= MAX_PIXELS, "it has over 100 million pixels");
    let orientation = decoder.orientation()?;
    // Decoded even when it fits, since a provider refuses every request that holds a broken image.
    let mut image = DynamicImage::from_decoder(decoder)?;
    // Not every provider takes GIF.
    if width.max(height) <= MAX_SIDE && bytes.len() <= MAX_BYTES && format != ImageFormat::Gif {
        return Ok((bytes.to_vec(), format, format!("{width}x{height}")));
    }
    if width.max(height) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
    }
    image.apply_orientation(orientation);
    let (mut encoded, mut format) = (Vec::new(), if format == ImageFormat::Jpeg { format } else { ImageFormat::Png });
    if format == ImageFormat::Png {
        image.write_to(Cursor::new(&mut encoded), format)?;
    }
    for quality in [85, 60, 30] {
        if encoded.is_empty() || encoded.len() > MAX_BYTES {
            (encoded, format) = (Vec::new(), ImageFormat::Jpeg);
            JpegEncoder::new_with_quality(&mut encoded, quality).encode_image(&image.to_rgb8())?;
        }
    }
    Ok((encoded, format, format!("{width}x{height}, shown at {}x{}", image.width(), image.height())))
}
