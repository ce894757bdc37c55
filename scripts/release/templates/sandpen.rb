class Sandpen < Formula
  desc "@SUMMARY@"
  homepage "@URL@"
  version "@VERSION@"
  license any_of: ["MIT", "Apache-2.0"]
@ARCHIVES@

  def install
    bin.install "bin/sandpen"
    man1.install "share/man/man1/sandpen.1"
    bash_completion.install "share/bash-completion/completions/sandpen"
    fish_completion.install "share/fish/vendor_completions.d/sandpen.fish"
    zsh_completion.install "share/zsh/site-functions/_sandpen"
    doc.install Dir["share/doc/sandpen/*"]
  end

  test do
    # Homebrew runs this in a sandbox of its own, in which no other can start.
    assert_match version.to_s, shell_output("#{bin}/sandpen --version")
  end
end
