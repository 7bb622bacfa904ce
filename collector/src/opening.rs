//! Opens the capture to write. One that cannot be continued is set aside, since a restart would meet it again.

use capture::{CaptureError, Definitions, OpenMode, Writer, damaged};

use crate::config::Config;

/// Also returns what to tell the user, if a capture was set aside.
pub fn open_capture(config: &Config) -> Result<(Writer, Definitions, Option<String>), CaptureError> {
    let (root, open) = (&config.output, || Writer::open(&config.output, config.open_mode, config.retention));
    let ((writer, definitions), note) = match open() {
        Err(error) if config.open_mode == OpenMode::Continue && damaged::is_unusable(root, &error) => {
            let label = format!("damaged-{}", jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"));
            let place = damaged::set_aside(root, &label)?;
            let note = format!(
                "the earlier capture cannot be continued, so it was moved to {} and a new one was started: {}. \
                 `pping report --salvage` reads its intact parts. Remove it when you no longer need it",
                place.display(),
                error.problem()
            );
            (open()?, Some(note))
        }
        opened => (opened?, None),
    };
    Ok((writer, definitions, note))
}
