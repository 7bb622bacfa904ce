//! The page, served or as one file.

mod saved;
mod single_file;

pub use saved::Omissions;
pub use single_file::single_file;

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../page/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "index.html",
    "icon.svg",
    "style.css",
    "views.css",
    "reports.css",
    "live.css",
    "sign-in.html",
    "address.js",
    "api.js",
    "budget.js",
    "call-sites.js",
    "charts.js",
    "code.js",
    "colors.js",
    "compare.js",
    "devices.js",
    "dom.js",
    "energy.js",
    "findings.js",
    "flame-layout.js",
    "flame.js",
    "format.js",
    "hangs.js",
    "kernel.js",
    "kernels.js",
    "live.js",
    "main.js",
    "model.js",
    "overview.js",
    "place.js",
    "positions.js",
    "ranks.js",
    "requests.js",
    "roofline.js",
    "selectors.js",
    "sign-in.js",
    "stalls.js",
    "steps.js",
    "table.js",
    "terms.js",
    "timeline-hits.js",
    "timeline-lanes.js",
    "timeline-painter.js",
    "timeline.js",
    "times.js",
    "tooltip.js",
    "wall-time.js",
    "widgets.js",
];

/// The content type and the bytes of one of the page's files. `/` is the page itself.
pub fn asset(path: &str) -> Option<(&'static str, &'static [u8])> {
    let name = if path == "/" { "index.html" } else { path.strip_prefix('/')? };
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Some((content_type, text_of(name)?.as_bytes()))
}

fn text_of(name: &str) -> Option<&'static str> {
    FILES.iter().find(|(known, _)| *known == name).map(|(_, text)| *text)
}
