# Installs the ignore patterns on stdin, and points the alternates at the project's git directory $1, which may have moved.
# An agent may be running, so each file is replaced atomically and no lock is taken.
enter_directory
[ -d .git/objects ] || exit 0
mkdir -p .git/threadcrew
cat >".git/threadcrew/ignore.$$"
mv ".git/threadcrew/ignore.$$" .git/threadcrew/ignore
grep -qF .git/threadcrew/ignore .git/config || printf '[core]\n\texcludesFile = .git/threadcrew/ignore\n' >>.git/config

alternates_file=.git/objects/info/alternates
if [ -f $alternates_file ] && [ -d "$1/objects" ] && ! grep -qxF -e "$1/objects" $alternates_file; then
  { echo "$1/objects" && while IFS= read -r path; do [ ! -d "$path" ] || echo "$path"; done; } \
    <$alternates_file >"$alternates_file.$$"
  mv "$alternates_file.$$" $alternates_file
fi
