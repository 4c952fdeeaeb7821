# Checks out $start_commit on $branch, in a new clone or in a copy of a snapshot. Files that the commit does not change
# keep their content and modification time.
project_git_directory=$1 shallow_commits=$2 start_commit=$3 base_commit=$4 base_branch=$5 origin_url=$6
user_name=$7 user_email=$8
enter_directory
if [ ! -f .git/HEAD ]; then
  # The length of a commit id identifies the project's object format.
  case ${#start_commit} in 64) object_format=sha256 ;; *) object_format=sha1 ;; esac
  git init -q --template= --object-format=$object_format
  printf '[gc]\n\tauto = 0\n[commit]\n\tgpgSign = false\n' >>.git/config
  if command -v git-lfs >/dev/null; then
    # A sandbox lacks the user's git configuration and credentials. An LFS file that the project lacks stays a pointer.
    printf '[filter "lfs"]\n\tprocess = git-lfs filter-process\n\trequired = true\n[lfs]\n\tskipDownloadErrors = true\n' >>.git/config
  fi
fi
configure_alternates .git "$project_git_directory" "$shallow_commits"
require_commits "$start_commit" "$base_commit"

git config user.name "$user_name"
git config user.email "$user_email"
if [ -n "$origin_url" ]; then
  # Relative submodule URLs and Git LFS resolve against the origin URL.
  git config remote.origin.url "$origin_url"
  git config remote.origin.pushurl "threadcrew-does-the-pushing"
fi

if [ -f .git/index ]; then
  # Copying changed every inode, so git would treat every file as modified.
  git update-index -q --refresh || true
  git read-tree -m -u HEAD "$start_commit"
  # git keeps a removed directory that contains untracked files, such as a cache. A new clone would not have it.
  git diff-tree -r -t -z --name-only --diff-filter=D HEAD "$start_commit" |
    xargs -0 sh -c 'for path; do [ ! -d "$path" ] || exit 1; done' sh || fail RemovedDirectoryRemains
  git for-each-ref --format='delete %(refname)' refs/heads refs/remotes refs/threadcrew | git update-ref --stdin
else
  git -c checkout.workers=4 read-tree -u --reset "$start_commit"
fi
printf 'update %s %s\n' "refs/heads/$branch" "$start_commit" refs/threadcrew/target "$base_commit" \
  "refs/heads/$base_branch" "$base_commit" "refs/remotes/origin/$base_branch" "$base_commit" | git update-ref --stdin
# An existing branch may contain user commits.
[ "$start_commit" = "$base_commit" ] || git update-ref "refs/threadcrew/theirs/$start_commit" "$start_commit"
git symbolic-ref HEAD "refs/heads/$branch"
# The logs name the snapshot's earlier commits, which the project's repository may prune.
rm -rf .git/logs
