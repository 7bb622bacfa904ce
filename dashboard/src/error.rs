//! Why a request has no answer.

use analyze::SelectionError;
use analyze::diff::DiffError;
use analyze::query::QueryError;
use capture::CaptureError;

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is well formed, but the inputs do not allow it.
    #[error("{0}")]
    Unanswerable(String),
    #[error(transparent)]
    Capture(#[from] CaptureError),
    #[error("the answer cannot be written: {0}")]
    Json(#[from] serde_json::Error),
}

impl ApiError {
    /// As in HTTP.
    pub fn status(&self) -> u16 {
        match self {
            Self::BadRequest(_) => 400,
            Self::NotFound(_) => 404,
            Self::Capture(CaptureError::Replaced { .. }) => 409,
            Self::Unanswerable(_) => 422,
            Self::Capture(_) | Self::Json(_) => 500,
        }
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        match error {
            QueryError::Capture(error) => Self::Capture(error),
            QueryError::Selection(_) | QueryError::Backwards { .. } | QueryError::NoSuchStep(_) => {
                Self::BadRequest(error.to_string())
            }
        }
    }
}

impl From<SelectionError> for ApiError {
    fn from(error: SelectionError) -> Self {
        QueryError::from(error).into()
    }
}

impl From<DiffError> for ApiError {
    fn from(error: DiffError) -> Self {
        Self::Unanswerable(error.to_string())
    }
}
