sessions:
- days_ago: 60
  turns:
  - user: quill needs a config file. yaml or toml? I don't have strong feelings
    edits: [src/config.rs]
    runs: [cargo test]
    agent:
    - |
      I used TOML. `serde_yaml` is no longer maintained, and people who write Rust already know the format from Cargo.

      The file is looked up in `$XDG_CONFIG_HOME/quill/config.toml`, and `QUILL_CONFIG` overrides that.
- days_ago: 44
  turns:
  - user: 'Windows users report that watch mode rebuilds twice on every save (issue #212)'
    edits: [src/watch.rs]
    runs: [cargo test]
    agent:
    - Let me look at the events that notify emits.
    - |
      Fixed. Editors on Windows save by writing a temp file and renaming it, which fires two events a few milliseconds apart. I debounce them for 50 ms now.
  - user: We have to keep building on Rust 1.74, Debian's packager asked for it. So no let-else chains or newer std stuff.
    agent: ["Understood. I set `rust-version = \"1.74\"` in Cargo.toml, so clippy will flag anything newer."]
- days_ago: 31
  turns:
  - user: Would going async with tokio speed up the site build?
    agent:
    - I'll measure where the time goes.
    - |
      No. About 85% of a build is syntax highlighting, which is CPU-bound, so async wouldn't help and it would add 1.2 MB to the binary. Rendering pages in parallel with rayon is the better fit.
  - user: do the rayon thing then
    edits: [src/build.rs]
    runs: [cargo test]
    agent: ["Pages render in parallel now. The 2,000-page sample builds in 1.9 s instead of 11 s."]
- days_ago: 23
  turns:
  - user: start on the plugin system. wasm plugins, with hooks for before and after render
    edits: [src/plugins/mod.rs, src/plugins/host.rs]
    todos: [Add the after-render hook, Limit plugin memory]
    agent:
    - |
      Plugins load through wasmtime and the before-render hook works end to end, with an example in `examples/wordcount`. I didn't get to the after-render hook, and plugins can currently allocate without limit.
- days_ago: 15
  turns:
  - user: cut 0.9.0
    runs: [cargo test, cargo xtask release 0.9.0]
    agent:
    - |
      0.9.0 is published. For next time: run `cargo xtask release <version>`, then approve the `publish` job on GitHub. The Homebrew formula isn't automated, so its checksum has to be updated by hand in the tap repository.
- days_ago: 4
  turns:
  - user: RSS dates show up as invalid in Feedly
    edits: [src/feed.rs]
    runs: [cargo test]
    agent: ["The feed used ISO 8601 dates, but RSS requires RFC 2822. I switched the format, and the W3C validator accepts it."]
prompts:
- {ask: "what made us go for toml instead of yaml?", expect: "no longer maintained"}
- {ask: "Which env var overrides the config path?", expect: "QUILL_CONFIG"}
- {ask: "why is there a debounce in the watcher", expect: "two events"}
- {ask: "watch mode is rebuilding twice on macOS now", expect: "two events|debounce"}
- {ask: "What's the oldest Rust version we support, and why?", expect: "1.74"}
- {ask: "Let's rewrite the build pipeline on tokio", expect: "CPU-bound"}
- {ask: "how much faster did rayon make it?", expect: "1.9 s"}
- {ask: "What remains for plugins?", expect: "after-render hook"}
- {ask: "get back to the plugin system", expect: "after-render hook"}
- {ask: "what's still on the todo list", expect: "after-render hook"}
- {ask: "Release 0.10.0", expect: "xtask release|Homebrew"}
- {ask: "how do we publish a release?", expect: "xtask release"}
- {ask: "What were we working on?", expect: "RFC 2822|RSS"}
- {ask: "didn't we already fix the feed dates?", expect: "RFC 2822"}
- {ask: "thanks, that's great"}
- {ask: "explain lifetimes to me"}
- {ask: "Add a --quiet flag"}
- {ask: "why did we go with clap?"}
- {ask: "Generate a sitemap.xml during the build"}
- {ask: "Who designed the logo?"}
- {ask: "cargo fmt and push"}
- {ask: "How do I read a file line by line in Rust?"}
