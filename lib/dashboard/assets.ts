// Only the build runs this file. It leaves the two strings in its place.
import { bundlePage } from './bundle.js'

export const { script, style } = bundlePage('dashboard/page/main.tsx')
