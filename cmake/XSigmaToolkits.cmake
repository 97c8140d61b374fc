# Chooses the one back end of this build tree. Sets:
#   XSIGMA_BACKEND         cpu, cuda, rocm, xpu or aiu
#   XSIGMA_BACKEND_REASON  why, for the summary
#   XSIGMA_TOOLKIT_{VERSION,INCLUDES,LIBRARIES}  of the chosen toolkit
#   LIBKINETO_NO*, in the cache, and KINETO_BACKEND
# and appends the chosen toolkit's XSIGMA_HAS_* macro to XSIGMA_DEFINITIONS.

include("${CMAKE_CURRENT_LIST_DIR}/XSigmaFindToolkit.cmake")

set(_xsigma_toolkits CUDA ROCM XPU AIU)
set(_xsigma_tracers CUPTI ROCTRACER XPUPTI AIUPTI)
set(_xsigma_flag_help "Set by XSigma. Pass ON to rule this back end out")

# Whether the user turned a LIBKINETO_NO* flag on, as opposed to an earlier run of this file. -D
# replaces an entry's help text, and an editor of the cache changes its value.
function(_xsigma_is_ruled_out flag result)
    get_property(help CACHE ${flag} PROPERTY HELPSTRING)
    set(${result} OFF PARENT_SCOPE)
    if(${flag} AND NOT (help STREQUAL _xsigma_flag_help AND _XSIGMA_WROTE_${flag}))
        set(${result} ON PARENT_SCOPE)
    endif()
endfunction()

# Sets `candidates`: the one toolkit that is ON, or else those that are AUTO and not ruled out.
function(_xsigma_read_toolkit_options)
    set(candidates "")
    set(demanded "")
    foreach(toolkit tracer IN ZIP_LISTS _xsigma_toolkits _xsigma_tracers)
        set(option XSIGMA_ENABLE_${toolkit})
        string(TOUPPER "${${option}}" choice)
        _xsigma_is_ruled_out(LIBKINETO_NO${tracer} ruled_out)
        if(choice MATCHES "^(ON|YES|Y|TRUE|1)$")
            if(ruled_out)
                message(
                    FATAL_ERROR
                    "XSigma: ${option} is ON, but LIBKINETO_NO${tracer} rules that back end out. "
                    "Turn one of them OFF."
                )
            endif()
            list(APPEND demanded ${toolkit})
        elseif(choice STREQUAL "AUTO")
            if(NOT ruled_out)
                list(APPEND candidates ${toolkit})
            endif()
        elseif(NOT choice MATCHES "^(OFF|NO|N|FALSE|0|)$")
            message(FATAL_ERROR "XSigma: ${option} is '${${option}}'. Set it to AUTO, ON or OFF.")
        endif()
    endforeach()

    list(TRANSFORM demanded PREPEND XSIGMA_ENABLE_ OUTPUT_VARIABLE options)
    list(JOIN options " and " options)
    if(demanded MATCHES ";")
        message(
            FATAL_ERROR
            "XSigma: ${options} are ON, but a build tree makes one back end. "
            "Use a tree for each."
        )
    elseif(demanded AND NOT XSIGMA_HAS_KINETO)
        message(
            FATAL_ERROR
            "XSigma: ${options} is ON, but that back end needs libkineto "
            "(${xsigma_kineto_origin})."
        )
    elseif(demanded)
        set(candidates ${demanded})
    elseif(NOT XSIGMA_HAS_KINETO)
        set(candidates "")
    endif()
    return(PROPAGATE candidates demanded)
endfunction()

function(_xsigma_choose_toolkit)
    _xsigma_read_toolkit_options()
    set(XSIGMA_BACKEND cpu)
    set(XSIGMA_BACKEND_REASON "every GPU back end is turned off")
    if(candidates)
        list(JOIN candidates ", " names)
        set(XSIGMA_BACKEND_REASON "no toolkit was found of ${names}")
    endif()
    foreach(toolkit IN LISTS candidates)
        xsigma_find_toolkit(${toolkit})
        if(NOT problem)
            string(TOLOWER ${toolkit} XSIGMA_BACKEND)
            list(GET libraries 0 library)
            set(XSIGMA_BACKEND_REASON "found ${toolkit} ${version}: ${library}")
            set(XSIGMA_TOOLKIT_VERSION "${version}" PARENT_SCOPE)
            set(XSIGMA_TOOLKIT_INCLUDES "${includes}" PARENT_SCOPE)
            set(XSIGMA_TOOLKIT_LIBRARIES "${libraries}" PARENT_SCOPE)
            break()
        elseif(demanded)
            message(FATAL_ERROR "XSigma: XSIGMA_ENABLE_${toolkit} is ON, but ${problem}.")
        endif()
        message(VERBOSE "XSigma: no ${toolkit} back end: ${problem}")
    endforeach()

    foreach(toolkit tracer IN ZIP_LISTS _xsigma_toolkits _xsigma_tracers)
        set(flag LIBKINETO_NO${tracer})
        set(value ON)
        string(TOLOWER ${toolkit} name)
        if(XSIGMA_BACKEND STREQUAL name)
            set(value OFF)
            list(APPEND XSIGMA_DEFINITIONS XSIGMA_HAS_${tracer}=1)
        endif()
        _xsigma_is_ruled_out(${flag} ruled_out)
        if(ruled_out)
            set(_XSIGMA_WROTE_${flag} OFF CACHE INTERNAL "")
        else()
            set(${flag} ${value} CACHE BOOL "${_xsigma_flag_help}" FORCE)
            set(_XSIGMA_WROTE_${flag} ${value} CACHE INTERNAL "")
        endif()
    endforeach()

    # Sources from after May 2026 read this in place of the flags. They know no aiu.
    string(REPLACE aiu cpu KINETO_BACKEND ${XSIGMA_BACKEND})
    if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR) # a parent may have a Kineto of its own
        set(KINETO_BACKEND ${KINETO_BACKEND} CACHE STRING "Set by XSigma" FORCE)
    endif()
    return(PROPAGATE XSIGMA_BACKEND XSIGMA_BACKEND_REASON XSIGMA_DEFINITIONS KINETO_BACKEND)
endfunction()

_xsigma_choose_toolkit()
