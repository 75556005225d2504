# mx_embed_lua(<target> <symbol> <root> <folder>)
#
# Gives the target a table like the one that bindings/c/module.h declares, of the Lua files under <root>/<folder>, named
# from <root>. They stay source text, which unlike bytecode suits whichever Lua 5.4 loads the module.
function(mx_embed_lua target symbol root folder)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${root}/${folder}/*.lua)
  # The list is a dependency too, so that a file that is removed leaves the binary.
  file(CONFIGURE OUTPUT ${symbol}.txt CONTENT "${files}")
  add_custom_command(
    OUTPUT ${symbol}.c
    COMMAND ${CMAKE_COMMAND} -DSYMBOL=${symbol} -DROOT=${root} -DFOLDER=${folder} -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${files} ${CMAKE_CURRENT_FUNCTION_LIST_FILE} ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.txt
    COMMENT "Embedding the Lua files of ${folder}"
    VERBATIM)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
endfunction()

if(NOT CMAKE_SCRIPT_MODE_FILE)
  return()
endif()

# The rest is what that command runs.
file(GLOB_RECURSE files RELATIVE ${ROOT} ${ROOT}/${FOLDER}/*.lua)

set(table "")
foreach(file IN LISTS files)
  file(SIZE ${ROOT}/${file} size)
  file(READ ${ROOT}/${file} hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text "${hex}")
  string(REGEX REPLACE "\\.lua$" "" module ${file})
  string(REPLACE "/" "." module ${module})
  string(APPEND table "    {\"${module}\", \"@${file}\", \"${text}\", ${size}},\n")
endforeach()

file(WRITE ${SYMBOL}.c "#include \"bindings/c/module.h\"\n\nconst mxlua_source ${SYMBOL}[] = {\n${table}    {0},\n};\n")
