project_git_directory=$1
enter_directory
[ -f .gitmodules ] && [ ! -f .git/threadcrew/submodules ] || exit 0
enter_and_clear_locks

git config -f .gitmodules --name-only --get-regexp '^submodule\..*\.url$' | while read -r key; do
  module=${key#submodule.}
  [ ! -d "$project_git_directory/modules/${module%.url}" ] ||
    git config "$key" "$project_git_directory/modules/${module%.url}"
done
update_submodules . --force
: >.git/threadcrew/submodules
sync_submodules
