//! The names of models and files on Hugging Face. They become paths in the cache.

/// `OWNER/NAME`, which may follow timm's `hf-hub:` and may have `@REVISION` after it.
#[cfg_attr(not(feature = "hub"), expect(dead_code))]
pub(crate) struct Name {
    /// `OWNER/NAME`
    pub repository: String,
    /// A branch, a tag or a commit.
    pub revision: String,
}

impl Name {
    pub fn parse(text: &str) -> Option<Name> {
        let bare = ["hf-hub:", "hf_hub:"].iter().find_map(|prefix| text.strip_prefix(prefix));
        let text = bare.unwrap_or(text);
        let (repository, revision) = text.split_once('@').unwrap_or((text, "main"));
        let (owner, name) = repository.split_once('/')?;
        let is_valid = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && part.chars().all(|char| char.is_ascii_alphanumeric() || "-_.".contains(char))
                && !part.contains("--")
        };
        (is_valid(owner) && is_valid(name) && is_inside(revision))
            .then(|| Name { repository: repository.into(), revision: revision.into() })
    }
}

/// Whether this names an entry of a folder, on every system.
pub(crate) fn is_component(name: &str) -> bool {
    !matches!(name, "" | "." | "..")
        && !name.contains(|char: char| char.is_control() || "/\\:".contains(char))
}

/// Whether this is a relative path that stays inside its folder.
pub(crate) fn is_inside(path: &str) -> bool {
    path.split('/').all(is_component)
}
