"""The launchd labels of the services that a slim simulator lacks, by category.

The list is that of simslim 0.13 (MIT licence), whose authors worked out which services can go.
"""

from simlease.contract.modes import SlimCategory

PREFIX = "com.apple."

_NAMES: dict[SlimCategory, str] = {
    "widgets": """
        PosterBoard chronod liveactivitiesd navd
    """,
    "siri": """
        assistant_cdmd assistant_service siriactionsd siriinferenced siriknowledged sirittsd
        siri.context.service siri.acousticsignature corespeechd voiced voicebankingd
        speechmodeltrainingd intelligenceplatformd intelligencecontextd intelligenceflowd
        intelligencetasksd generativeexperiencesd knowledgeconstructiond naturallanguaged
        textunderstandingd modelcatalogd modelmanagerd mlhostd mlruntimed suggestd parsecd
        parsec-fbf proactiveeventtrackerd
    """,
    "search": """
        searchd searchtoold spotlightknowledged spotlightknowledged.updater corespotlightservice
    """,
    "icloud": """
        appleaccountd appleaccounttransparencyd appleidsetupd akd amsaccountsd amsengagementd
        amsondevicestoraged cloudd cloudphotod cloudsettingssyncagent ckdiscretionaryd bird
        syncdefaultsd cdpd sosd SecureBackupDaemon TrustedPeersHelper
        protectedcloudstorage.protectedcloudkeysyncing icloudmailagent
        icloudsubscriptionoptimizerd communicationtrustd
    """,
    "store": """
        appstored appstorecomponentsd apsd itunescloudd itunesstored storekitd amsaccountsd
        amsengagementd amsondevicestoraged passd financed videosubscriptionsd assetsubscriptiond
        musicd
    """,
    "pim": """
        email.maild exchangesyncd dataaccess.dataaccessd calaccessd remindd contactsd
        contacts.postersyncd peopled
    """,
    "web": """
        SafariBookmarksSyncAgent Safari.History Safari.passwordbreachd
        Safari.SafeBrowsing.Service safarifetcherd WebBookmarks.webbookmarksd
        webkit.adattributiond webkit.webpushd webprivacyd swcd
    """,
    "family": """
        familycircled familynotification FamilyControlsAgent askpermissiond asktod
        ScreenTimeAgent ScreenTimeSettingsAgent UsageTrackingAgent
    """,
    "health": """
        healthd healthappd healthcontentd healtheventsd healthrecordsd finhealthd homed
        homeeventsd fitcore fitcore.session fitnesscoachingd fitnessintelligenced
        activityawardsd activitysharingd
    """,
    "photos": """
        photoanalysisd photosface mediaanalysisd mediaanalysisd.service mediastream.mstreamd
        medialibraryd assetsd assetsd.nebulad
    """,
    "apps": """
        newsd weatherd Maps.mapssyncd Maps.mapspushd Maps.geocorrectiond maps.destinationd
        MapKit.SnapshotService jetpackassetd tipsd gamesaved GameController.gamecontrollerd
    """,
    "messaging": """
        identityservicesd ids_simd imautomatichistorydeletionagent imcore.imtransferagent
        imdpersistence.IMDPersistenceAgent facetimemessagestored
        telephonyutilities.callservicesd
    """,
    "connectivity": """
        rapportd companiond carkitd wcd tvremoted avatarsd stickersd sociallayerd announced navd
        findmy.findmylocated
    """,
    "telemetry": """
        ap.adprivacyd ap.promotedcontentd diagnosticextensionsd feedbackd rtcreportingd
        securityuploadd geoanalyticsd triald followupd purplebuddy.budd devicecheckd
    """,
    "other": """
        financed passd merchantd coreidvd businessservicesd deviceaccessd replicatord linkd ind
        storagedatad StatusKitAgent countryd mobileassetd managedconfiguration.passcodenagd
    """,
}

LABELS = {
    category: frozenset(PREFIX + name for name in names.split())
    for category, names in _NAMES.items()
}
ALWAYS_ON = frozenset(PREFIX + name for name in ("assistantd", "gamed", "sharingd"))
KNOWN = ALWAYS_ON.union(*LABELS.values())
