//! An image's name, in the parts that the chart's values have. The chart's schema checks each part.

use std::convert::Infallible;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub struct ImageName {
    pub repository: String,
    pub tag: String,
    /// Empty if there is none.
    pub digest: String,
}

impl ImageName {
    pub fn tagged(&self) -> String {
        format!("{}:{}", self.repository, self.tag)
    }
}

impl FromStr for ImageName {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let (name, digest) = text.split_once('@').unwrap_or((text, ""));
        // A colon before a slash is a registry's port.
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = tagged.unwrap_or((name, env!("CARGO_PKG_VERSION")));
        Ok(Self { repository: repository.into(), tag: tag.into(), digest: digest.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::ImageName;

    #[test]
    fn a_port_is_no_tag_and_a_digest_is_neither() {
        let Ok(name) = "example.com:5000/tombolo@sha256:ab".parse::<ImageName>();
        assert_eq!(name.tagged(), concat!("example.com:5000/tombolo:", env!("CARGO_PKG_VERSION")));
        assert_eq!(name.digest, "sha256:ab");
        let Ok(name) = "example.com:5000/tombolo:1".parse::<ImageName>();
        assert_eq!([name.repository, name.tag], ["example.com:5000/tombolo", "1"]);
    }
}
