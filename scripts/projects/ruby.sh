# Ruby: a gem is built and installed for the user, and Bundler resolves it.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_conda ruby
  echo 'def twice(number) = 2 * number' | put lib/twice.rb
  echo 'Gem::Specification.new("twice", "1.0") { _1.summary = "Doubles"; _1.author = "Test"; _1.files = ["lib/twice.rb"] }' >twice.gemspec
  echo 'gem "twice"' | put app/Gemfile
  # RubyGems completes its own folder whenever it can.
  fetch ruby -e 'Gem.ensure_gem_subdirectories(ARGV[0])' "$home/tools/share/rubygems"
}

check() {
  inside 'gem build twice.gemspec; gem install --local --user-install twice-1.0.gem'
  inside 'cd app; bundle install --local; bundle exec ruby -rtwice -e "exit twice(2) == 4"'
}
